"""Every casebook operation. Each docstring is the operation's description in the OpenAPI document."""

from caselore.http.v1 import books, cases, queries, upkeep

# Queries come first, since paths are tried in order.
OPERATIONS = (*queries.api, *cases.api, *books.api, *upkeep.api)
