"""Qdrant as an index: it narrows a casebook to candidates, which the usual measures then score.

Importing this package imports qdrant-client.
"""

from caselore.retrieve.qdrant.client import Connection
from caselore.retrieve.qdrant.index import QdrantIndex

__all__ = ["Connection", "QdrantIndex"]
