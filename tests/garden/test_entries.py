"""Notes as Obsidian, Hugo, Jekyll and Docusaurus keep them."""

import base64
import json
import random
import textwrap

import pytest

IMAGE = base64.b64encode(random.Random(1).randbytes(30_000)).decode()


@pytest.mark.parametrize(
    ("path", "front"),
    [
        ("a.md", "aliases: [Pod eviction]"),
        ("a.md", "alias: Pod eviction, other"),
        ("a.md", "aliases: [/docs/pod-eviction/]"),
        ("a.md", "linkTitle: Pod eviction"),
        ("a.md", "sidebar_label: Pod eviction"),
        ("a.md", "slug: pod-eviction"),
        ("a.md", "redirect_from: /2020/pod-eviction.html"),
        ("Pod eviction.md", ""),
        ("pod-eviction/index.md", ""),
        ("_posts/2024-01-05-pod-eviction.markdown", ""),
        ("02-pod_eviction.mdx", ""),
    ],
)
def test_any_name_of_a_note_finds_it_before_those_that_mention_the_name(plot, path, front):
    plot.write(path, f"---\ntitle: Memory limits\n{front}\n---\nRaise the limit.")
    plot.write("mention.md", "Pod eviction, pod eviction and more pod eviction.", title="Diary")
    plot.sync()
    assert [hit.title for hit in plot.garden.lookup("pod eviction").hits] == ["Memory limits", "Diary"]
    assert plot.garden.read("Pod Eviction").title == "Memory limits"


@pytest.mark.parametrize(
    "front", ["description: A zebra", "keywords: [zebra]", "category: zebra", "params: {Summary: zebra}"]
)
def test_summaries_and_subjects_are_searched(plot, front):
    plot.write("a.md", f"---\n{front}\n---\nBody")
    plot.sync()
    assert (plot.ids("zebra"), plot.garden.entry("a").body) == (["a"], "Body")


@pytest.mark.parametrize(
    "front",
    [
        '+++\ntitle = "Certs"\ntags = ["tls"]\nv = 1.10\nday = 2024-02-02\n+++',
        '+++\ntitle = "Certs"\nv = 1.10\nday = 2024-02-02\n[taxonomies]\ntags = ["tls"]\n+++',
        '{\n"title": "Certs", "tags": ["tls"], "v": 1.10, "day": "2024-02-02"\n}',
    ],
)
def test_toml_and_json_front_matter_read_like_yaml(plot, front):
    plot.write("a.md", f"{front}\nRenew weekly.")
    assert plot.problems() == {}
    note = plot.garden.entry("a")
    assert (note.title, note.tags, note.body) == ("Certs", ("tls",), "Renew weekly.")
    assert (note.front_matter["v"], note.front_matter["day"]) == ("1.10", "2024-02-02")


def test_a_broken_line_of_toml_loses_no_other(plot):
    plot.write("a.md", '+++\ntitle = Certs\ntags = ["tls"]\n+++\nRenew.')
    assert "not valid TOML" in plot.problems()["a.md"]
    assert (plot.garden.entry("a").title, plot.garden.entry("a").tags) == ("Certs", ("tls",))


@pytest.mark.parametrize(
    ("content", "tags"),
    [
        ('---\ntags: ["#a", "#b"]\n---\nx', ("a", "b")),
        ("---\ntags: #a #b\n---\nx", ("a", "b")),
        ("---\ntags:\n  - #a\n  - b\n---\nx", ("a", "b")),
        ("---\ntags: [a] # lower case\n---\nx", ("a",)),
        ("---\ntags: classic hollywood\n---\nx", ("classic", "hollywood")),
        ("---\ntag: classic hollywood\n---\nx", ("classic hollywood",)),
        ("---\ntags:\n  - label: Demo\n    permalink: /demo\n---\nx", ("Demo",)),
        ("---\ntags: [a]\n---\n# H\nSee #b/c, #A.\n- item\n    - nested #d", ("a", "b/c", "d")),
        ("#12 a#b [x](#c) [[N #d]] `#e` #fff \\#f %% #g %%\n\n    #h\n\n```\n#i\n```\n#include <x>", ()),
    ],
)
def test_tags_are_read_as_their_tool_reads_them(plot, content, tags):
    plot.write("a.md", content)
    assert plot.problems() == {}
    assert plot.garden.entry("a").tags == tags


def test_a_tag_finds_those_nested_under_it_in_any_spelling(plot):
    plot.write("a.md", "Vacuum", tags="[DB/Postgres/wal, Big Data]")
    plot.write("b.md", "Vacuum", tags="[dbt]")
    plot.sync()
    for tag in ("db", "#db/postgres", "big-data", "Big Data"):
        assert plot.ids("vacuum", where={"tags": tag}) == ["a"]
    assert plot.ids("vacuum", where={"tags": "postgres"}) == []


def test_a_site_has_no_inline_tags(plot):
    plot.write("a.md", "Ask in #general")
    plot.sync()
    plot.write("_config.yml", "")
    assert plot.sync() == {"unchanged": 1}
    assert plot.garden.entry("a").tags == ()


@pytest.mark.parametrize("value", ["{{date}}", "{{date:YYYY-MM-DD}}", '<% tp.date.now("Y: M") %>', '"{{ .Date }}"'])
def test_a_templates_placeholders_are_no_fault_and_no_title(plot, value):
    plot.write("Meeting.md", "# {{title}}\nAgenda", id=value, title=value, submitted=value, tags="[meeting]")
    assert plot.problems() == {}
    assert (plot.garden.entry("Meeting").title, plot.garden.entry("Meeting").tags) == ("Meeting", ("meeting",))


@pytest.mark.parametrize(
    "embedded",
    [
        f"![shot](data:image/png;base64,{IMAGE * 40})",
        f'<img src="data:image/png;base64,{textwrap.fill(IMAGE, 76)}">',
        f"[1]: <data:image/png;base64,{IMAGE}>",
        f"```compressed-json\n{textwrap.fill(IMAGE, 256)}\n```",
    ],
    ids=["large", "wrapped", "reference", "drawing"],
)
def test_embedded_data_is_not_searched_and_the_text_after_it_is(plot, embedded):
    plot.write("a.md", f"Before\n\n{embedded}\n\nZebra")
    assert plot.problems() == {}
    assert (plot.ids("ui db s3 ci"), plot.ids("zebra")) == ([], ["a"])
    assert len(plot.garden.entry("a").body) < 400


def test_an_mdx_page_is_read_without_its_imports_and_other_markup_is_reported(plot):
    plot.write("a.mdx", "import Tabs from '@theme/Tabs';\nimport {\n A,\n} from './b';\n\n## Webhooks {#hooks}\nRetry.")
    plot.write("b.rst", "Other")
    assert "leaves out 1 .rst file" in plot.problems()["b.rst"]
    assert (plot.garden.entry("a").title, plot.ids("theme")) == ("Webhooks", [])
    plot.write(".caseloreignore", "*.rst")
    assert plot.problems() == {}


@pytest.mark.parametrize(
    ("settings", "set_aside"),
    [
        ({".obsidian/templates.json": {"folder": "My templates"}}, "My templates/x.md"),
        ({".obsidian/app.json": {"userIgnoreFilters": ["Archive/", "/^old-/"]}}, "old-x.md"),
        ({"hugo.toml": ""}, "themes/t/x.md"),
        ({"_config.yml": ""}, "_site/x.md"),
        ({"docusaurus.config.ts": ""}, "versioned_docs/version-1/x.md"),
    ],
)
def test_what_a_tool_sets_aside_is_no_note(plot, settings, set_aside):
    plot.write("content/a.md", "Toner")
    plot.write(set_aside, "Old toner")
    assert plot.sync() == {"added": 2}
    for path, content in settings.items():
        plot.write(path, json.dumps(content))
    assert plot.sync() == {"unchanged": 1, "removed": 1}
    assert plot.ids("toner") == ["a"]


def test_docusaurus_ids_may_repeat_across_folders(plot):
    plot.write("docusaurus.config.js", "")
    plot.write("api/a.md", "Tokens", id="intro")
    plot.write("guide/b.md", "Install", id="intro")
    assert plot.problems() == {}
    assert len(plot.ids("tokens install")) == 2
