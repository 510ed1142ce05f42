"""Briefing agents, and learning from their runs.

The frameworks are in `caselore.agents.langchain`, `.pydantic_ai` and `.openai_agents`, each needing its extra.
"""

from caselore.agents.decorator import remembered
from caselore.agents.extractor import Extractor
from caselore.agents.integration import with_context

__all__ = ["Extractor", "remembered", "with_context"]
