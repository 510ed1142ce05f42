"""Hortora's routes, under its paths and field names. Each docstring is the operation's description."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from starlette.responses import PlainTextResponse

from caselore import InputError, Lore, NotFoundError, StoreError
from caselore.cases.errors import quote
from caselore.garden import Garden, hortora
from caselore.garden.watcher import Watcher
from caselore.http.endpoints import Call, Operations, Strict
from caselore.http.v1.shapes import Names
from caselore.mcp import garden_replies
from caselore.mcp.replies import SYNC_WAIT_SECONDS


class Search(Strict):
    q: str
    domain: list[str] = field(default_factory=list)
    type: str = ""
    tags: Annotated[str, Meta(description="Any of these, comma-separated.")] = ""
    limit: Annotated[int, Meta(description="At most 50.")] = 16
    keywords: str = ""
    profile: str = ""
    stack: str = ""


class Issue(Strict):
    issueRepo: str
    issueNumber: int


class Reverse(Strict):
    geId: str


# Bodies may carry other fields, since they come from clients written for another server.
class Provenance(Struct):
    issueRepo: str
    issueNumber: int
    geIds: Names | str
    specName: str | None = None
    recordedBy: str | None = None


class Rating(Struct):
    geId: str
    issueRepo: str
    issueNumber: int
    successRate: float
    workContext: str | None = None
    detail: str | None = None


class Profile(Struct):
    stack: str


def operations(keeper_of: Callable[[Lore], Watcher]) -> Operations:
    api = Operations("Garden", invalid=400)

    def garden(call: Call) -> Garden:
        return keeper_of(call.lore).current(SYNC_WAIT_SECONDS)

    @api.reads("GET", "/search")
    def garden_search(call: Call, query: Search) -> list[dict[str, Any]]:
        """Search the garden."""
        asked, opened = query.arguments(), garden(call)
        found = hortora.search(opened, asked.pop("q"), **asked, track=call.access.may_write)
        return [hortora.search_hit(opened, match) for match in found.matches]

    @api.reads("GET", "/entries/{id:path}")
    def garden_entry(call: Call, id: str) -> dict[str, Any]:
        """Read an entry by its id, file name or path."""
        return hortora.entry_detail(garden(call), id)

    @api.writes("POST", "/provenance", status=201)
    def record_provenance(call: Call, body: Provenance) -> dict[str, Any]:
        """Record which entries informed the work on an issue. Ids that the garden lacks come back as `unknown`."""
        theirs = garden(call)
        try:
            made = hortora.record_provenance(
                theirs, body.issueRepo, body.issueNumber, body.geIds, spec=body.specName, by=body.recordedBy
            )
        except NotFoundError as error:
            unknown = f"The garden has no entry among {quote(body.geIds)}. Use ids that a search gave."
            raise InputError(unknown) from error
        return {"recorded": len(made.ids)} | ({"unknown": made.unknown} if made.unknown else {})

    @api.reads("GET", "/provenance")
    def provenance(call: Call, query: Issue) -> list[dict[str, Any]]:
        """List the entries that informed an issue."""
        return hortora.provenance(garden(call), query.issueRepo, query.issueNumber)

    @api.reads("GET", "/provenance/reverse")
    def reverse_provenance(call: Call, query: Reverse) -> list[dict[str, Any]]:
        """List the issues that an entry informed."""
        return hortora.reverse_provenance(garden(call), query.geId)

    @api.reads("GET", "/provenance/stats")
    def provenance_stats(call: Call) -> dict[str, Any]:
        """Count the records of provenance."""
        return hortora.provenance_stats(garden(call))

    @api.writes("POST", "/api/garden/outcomes")
    def garden_outcome(call: Call, body: Rating) -> dict[str, str]:
        """Report whether an entry's advice worked. An entry has one rating for each issue."""
        about = (body.geId, body.issueRepo, body.issueNumber, body.workContext or "")
        return {
            "message": garden_replies.outcome(
                hortora.record_outcome(garden(call), *about, body.successRate, body.detail)
            )
        }

    @api.reads("GET", "/api/garden/outcomes/report", media="text/plain")
    def garden_report(call: Call) -> PlainTextResponse:
        """List the rated entries, the lowest confidence first."""
        return PlainTextResponse(garden_replies.plain_report(opened := garden(call), hortora.report(opened)))

    @api.writes("POST", "/api/garden/reindex")
    def reindex(call: Call) -> dict[str, str]:
        """Read the folder's changes now."""
        keeper = keeper_of(call.lore)
        if not keeper.resync(SYNC_WAIT_SECONDS):
            return {"message": "Reindexing goes on in the background."}
        if error := keeper.errors.get("sync"):
            raise StoreError(f"Reindexing failed. {error}")
        return {"message": "Reindexed."}

    @api.reads("GET", "/api/garden/profiles")
    def profiles(call: Call) -> list[str]:
        """List the names of the stored stacks."""
        return hortora.Profiles(garden(call)).names()

    @api.reads("GET", "/api/garden/profiles/{name}")
    def get_profile(call: Call, name: str) -> dict[str, str]:
        """Read a stored stack."""
        return {"name": name, "stack": hortora.Profiles(garden(call)).get(name)}

    @api.writes("PUT", "/api/garden/profiles/{name}", status=204)
    def put_profile(call: Call, name: str, body: Profile) -> None:
        """Store a stack, such as "quarkus:3.36.1|jdk:26.0.2"."""
        hortora.Profiles(garden(call)).put(name, body.stack)

    @api.writes("DELETE", "/api/garden/profiles/{name}", status=204)
    def delete_profile(call: Call, name: str) -> None:
        """Remove a stored stack, if there is one."""
        hortora.Profiles(garden(call)).delete(name)

    return api


def owned(keeper: Watcher, owner: Lore) -> Callable[[Lore], Watcher]:
    """The folder is one tenant's data, like a casebook."""

    def keeper_of(lore: Lore) -> Watcher:
        if lore is not owner:
            raise NotFoundError("This token's tenant has no garden on this server.")
        return keeper

    return keeper_of
