"""Briefing agents, and learning from their runs.

The frameworks are in `caselore.agents.langchain`, `.pydantic_ai` and `.openai_agents`, each needing its extra.
"""

from caselore.agents.context import with_context
from caselore.agents.decorator import remembered
from caselore.agents.extractor import Extractor

__all__ = ["Extractor", "remembered", "with_context"]
