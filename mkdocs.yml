site_name: caselore
site_description: Experience memory for agents
strict: true
use_directory_urls: false # so that site/index.html can be read without a server
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/reference/generate.py]
watch: [src]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/reference/docstrings.py]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
  - Guides:
      - Asking questions:
          - guides/tables.md
          - guides/search.md
          - guides/suggestions.md
          - guides/estimates.md
          - guides/routing.md
          - guides/plans.md
          - guides/command-line.md
          - guides/scikit-learn.md
      - Better answers:
          - guides/evaluation.md
          - guides/embeddings.md
          - guides/curation.md
      - Agents and tools:
          - guides/integrations.md
          - guides/agent-runs.md
          - guides/importing-runs.md
          - guides/lessons.md
          - guides/coding-agents.md
          - guides/garden.md
          - guides/reviews.md
      - Running it:
          - guides/serving.md
          - guides/console.md
          - guides/storage.md
          - guides/backups.md
          - guides/qdrant.md
  - Concepts:
      - concepts/cases.md
      - concepts/similarity.md
      - concepts/glossary.md
  - Reference:
      - reference/python.md
      - reference/cli.md
      - reference/http.md
      - reference/mcp.md
      - reference/limits.md
  - Project:
      - benchmarks.md
      - speed.md
      - maintainers.md
