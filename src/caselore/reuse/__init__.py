"""Answers built from the neighbours of a query. Nothing here writes."""
