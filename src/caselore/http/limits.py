"""Sizes past which a request is refused. docs/reference/limits.md lists them for users."""

from caselore.cases import limits

BODY_BYTES = 2 * limits.CASE_BYTES
# A value of the greatest depth, inside a step of a record of a batch.
NESTING = limits.NESTING + 8
K = 1_000
BATCH = 10_000
PAGE = 1_000
# How many cases one page of a filtered scan looks at before it gives what it has.
EXAMINED = 10_000
