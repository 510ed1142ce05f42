"""Text memories that a casebook can delegate to: `Schema(problem=Text(memory=...))`."""

from caselore.cases.features.text import TextMemory
from caselore.memories.graphiti import Graphiti
from caselore.memories.mem0 import Mem0

__all__ = ["Graphiti", "Mem0", "TextMemory"]
