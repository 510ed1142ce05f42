"""What the client and the server agree on beyond the public routes: headers, errors and internal operations."""

from typing import Any

from msgspec import Struct

from caselore import admin
from caselore.casebook import Casebook
from caselore.cases.errors import CaseloreError, InputError, ModelError, NotFoundError, StoreError
from caselore.operations import Group, Operation

# The same for every try of one call, so that an outcome or feedback without a key is still stored once.
IDEMPOTENCY_HEADER = "Idempotency-Key"
# Says that `like` is an attempt's own id, whose case need not exist yet.
ATTEMPT_HEADER = "Caselore-Attempt"
# Names the type of a refusal's error, since one status covers several.
ERROR_HEADER = "Caselore-Error"
# The most specific come first.
ERROR_TYPES: dict[str, type[CaseloreError]] = {
    kind.__name__: kind for kind in (ModelError, NotFoundError, InputError, StoreError)
}


class ServerInfo(Struct):
    """A server, as one token sees it.

    Attributes:
        version: The version of caselore that it runs.
        tenant: Whose casebooks the token opens.
        may_write: Whether the token may change them.
        max_body_bytes: The largest body that a request may have.
        max_batch: The most records that an import may have.
    """

    version: str
    tenant: str
    may_write: bool
    max_body_bytes: int
    max_batch: int


def values_with_hidden(casebook: Casebook, feature: str) -> list[tuple[Any, int]]:
    """A feature's values with their counts, in retired and superseded cases too."""
    return list(admin.values(casebook, feature, hidden=True).items())


def problems(casebook: Casebook, ids: list[str]) -> dict[str, str | None]:
    """The problem text of each of these cases that is stored."""
    return {str(entry.case.id): entry.case.problem for entry in casebook.scan({"case.id": {"in": ids}})}


# What attempts and the command line ask of a casebook beyond its public methods. These routes may change in any
# release, so OpenAPI leaves them out.
_INTERNAL: list[Any] = [
    Casebook._brief,
    Casebook._examples,
    Casebook._stored_ids,
    admin.has_problem_text,
    admin.is_blank,
    values_with_hidden,
    problems,
]
INTERNAL_OPERATIONS = {
    function.__name__: Operation(function, Group.ADMINISTER, f"POST /internal/{function.__name__.lstrip('_')}")
    for function in _INTERNAL
}
