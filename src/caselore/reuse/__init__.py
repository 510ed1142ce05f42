"""Answers built from the neighbours of a query. Nothing here writes to the store or runs SQL.

The jobs are `calibrate`, `route` and `adapt`, and `jobs` has their protocol and registry. Each takes `neighbours`,
weights them with a `kernel` fitted by leave-one-out, and keeps that fit in the `fit_cache`.
"""
