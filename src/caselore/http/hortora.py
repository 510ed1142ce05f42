"""Hortora's routes, under its paths and field names. Each docstring is the endpoint's summary."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from starlette.responses import PlainTextResponse

from caselore import InputError, Lore, NotFoundError, StoreError
from caselore.cases.errors import quote
from caselore.garden import Garden, hortora
from caselore.garden.watcher import Watcher
from caselore.http import limits
from caselore.http.endpoints import Call, Endpoints, Strict
from caselore.mcp.hortora_tools import outcome_reply, plain_report
from caselore.mcp.scope import SYNC_WAIT_SECONDS


class Search(Strict):
    """A search of the garden.

    Attributes:
        q: The symptom or task in plain words.
        domain: Only entries in any of these domains.
        type: Only entries of this type, such as gotcha or technique.
        tags: Only entries with any of these tags, comma-separated.
        limit: How many entries to give, at most 50.
        keywords: Exact class, method or setting names, separated by |.
        profile: The name of a stored stack. `stack` overrides it.
        stack: The versions in use, such as quarkus:3.36.1|jdk:26.0.2.
    """

    q: str
    domain: list[str] = field(default_factory=list)
    type: str = ""
    tags: str = ""
    limit: int = 16
    keywords: str = ""
    profile: str = ""
    stack: str = ""


class AdaptiveResult(Struct, kw_only=True):
    """The entries that are on topic, and how many others were left out.

    Attributes:
        results: The entries, as /search gives them.
        requestedLimit: The limit that was asked for.
        availableAboveFloor: How many entries within the limit are on topic.
        extended: Whether there are more results than the limit, which is never so here.
        trimmed: Whether any entry was left out.
        floorFiltered: How many were left out as off topic.
        collectionReady: Whether the folder has been read since the server started.
    """

    results: list[dict[str, Any]]
    requestedLimit: int
    availableAboveFloor: int
    extended: bool
    trimmed: bool
    floorFiltered: int
    collectionReady: bool


# Bodies may carry other fields, since they come from clients written for another server.
class Issue(Struct):
    """An issue.

    Attributes:
        issueRepo: The issue's repository, such as acme/api.
        issueNumber: The issue's number, or its key, such as ENG-12.
    """

    issueRepo: str
    issueNumber: int | str


class IssueQuery(Issue, forbid_unknown_fields=True):
    """The issue to look up."""


class EntryQuery(Strict):
    """The entry to look up.

    Attributes:
        geId: The entry's id.
    """

    geId: str


class Provenance(Issue):
    """The entries that informed the work on an issue.

    Attributes:
        geIds: The entries' ids, as a list or separated by |.
        specName: The design document that they informed.
        recordedBy: Who or what records this.
    """

    geIds: Annotated[list[str], Meta(max_length=limits.BATCH)] | str
    specName: str | None = None
    recordedBy: str | None = None


class Rating(Issue):
    """How an entry's advice worked on an issue.

    Attributes:
        geId: The entry's id.
        successRate: From 0 (its advice failed) to 1 (it worked).
        workContext: The problem that it was used for.
        detail: What worked, or what was wrong.
    """

    geId: str
    successRate: float
    workContext: str | None = None
    detail: str | None = None


class Profile(Struct):
    """A stored stack.

    Attributes:
        stack: The versions in use, such as quarkus:3.36.1|jdk:26.0.2.
    """

    stack: str


def endpoints(watcher_of: Callable[[Lore], Watcher]) -> Endpoints:
    """Hortora's endpoints, over the garden that `watcher_of` finds for a request's tenant."""
    api = Endpoints(tag="Garden", invalid_status=400)

    def garden(call: Call) -> Garden:
        return watcher_of(call.lore).current(SYNC_WAIT_SECONDS)

    @api.reads("GET", "/search")
    def garden_search(call: Call, query: Search) -> list[dict[str, Any]]:
        """Search the garden."""
        arguments, opened = query.arguments(), garden(call)
        found = hortora.search(opened, arguments.pop("q"), **arguments, track=call.access.may_write)
        return [hortora.search_hit(opened, match) for match in found.matches]

    @api.reads("GET", "/search/adaptive")
    def adaptive_search(call: Call, query: Search) -> AdaptiveResult:
        """Search the garden, leaving out the entries that are off topic."""
        arguments, opened = query.arguments(), garden(call)
        kept, left_out = hortora.adaptive_search(opened, arguments.pop("q"), **arguments, track=call.access.may_write)
        return AdaptiveResult(
            results=[hortora.search_hit(opened, match) for match in kept],
            requestedLimit=query.limit,
            availableAboveFloor=len(kept),
            extended=False,
            trimmed=left_out > 0,
            floorFiltered=left_out,
            collectionReady=watcher_of(call.lore).ready(),
        )

    @api.reads("GET", "/entries/{id:path}")
    def garden_entry(call: Call, id: str) -> dict[str, Any]:
        """Read an entry.

        Args:
            id: The entry's id, file name or path.
        """
        return hortora.entry_detail(garden(call), id)

    @api.writes("POST", "/provenance", status=201)
    def record_provenance(call: Call, body: Provenance) -> dict[str, Any]:
        """Record which entries informed the work on an issue. Ids that the garden lacks come back as `unknown`."""
        opened = garden(call)
        try:
            made = hortora.record_provenance(
                opened, body.issueRepo, body.issueNumber, body.geIds, spec=body.specName, by=body.recordedBy
            )
        except NotFoundError as error:
            unknown = f"The garden has no entry among {quote(body.geIds)}. Use ids that a search gave."
            raise InputError(unknown) from error
        return {"recorded": len(made.ids)} | ({"unknown": made.unknown} if made.unknown else {})

    @api.reads("GET", "/provenance")
    def provenance(call: Call, query: IssueQuery) -> list[dict[str, Any]]:
        """List the entries that informed an issue."""
        return hortora.provenance(garden(call), query.issueRepo, query.issueNumber)

    @api.reads("GET", "/provenance/reverse")
    def reverse_provenance(call: Call, query: EntryQuery) -> list[dict[str, Any]]:
        """List the issues that an entry informed."""
        return hortora.reverse_provenance(garden(call), query.geId)

    @api.reads("GET", "/provenance/stats")
    def provenance_stats(call: Call) -> dict[str, Any]:
        """Count the records of provenance."""
        return hortora.provenance_stats(garden(call))

    @api.writes("POST", "/api/garden/outcomes")
    def garden_outcome(call: Call, body: Rating) -> dict[str, str]:
        """Report whether an entry's advice worked. An entry has one rating for each issue."""
        entry = hortora.record_outcome(
            garden(call),
            body.geId,
            body.issueRepo,
            body.issueNumber,
            body.workContext or "",
            body.successRate,
            body.detail,
        )
        return {"message": outcome_reply(entry)}

    @api.reads("GET", "/api/garden/outcomes/report", media_type="text/plain")
    def garden_report(call: Call) -> PlainTextResponse:
        """List the rated entries, the lowest confidence first."""
        return PlainTextResponse(plain_report(opened := garden(call), hortora.report(opened)))

    @api.writes("POST", "/api/garden/reindex")
    def reindex(call: Call) -> dict[str, str]:
        """Read the folder's changes now."""
        watcher = watcher_of(call.lore)
        if not watcher.resync(SYNC_WAIT_SECONDS):
            return {"status": "ok", "message": "Reindexing goes on in the background."}
        if error := watcher.errors.get("sync"):
            raise StoreError(f"Reindexing failed. {error}")
        return {"status": "ok", "message": "Reindexed."}

    @api.reads("GET", "/api/garden/profiles")
    def profiles(call: Call) -> list[str]:
        """List the names of the stored stacks."""
        return hortora.Profiles(garden(call)).names()

    @api.reads("GET", "/api/garden/profiles/{name}")
    def get_profile(call: Call, name: str) -> dict[str, str]:
        """Read a stored stack.

        Args:
            name: The stack's name.
        """
        return {"name": name, "stack": hortora.Profiles(garden(call)).get(name)}

    @api.writes("PUT", "/api/garden/profiles/{name}", status=204)
    def put_profile(call: Call, name: str, body: Profile) -> None:
        """Store a stack, such as "quarkus:3.36.1|jdk:26.0.2".

        Args:
            name: The stack's name.
        """
        hortora.Profiles(garden(call)).put(name, body.stack)

    @api.writes("DELETE", "/api/garden/profiles/{name}", status=204)
    def delete_profile(call: Call, name: str) -> None:
        """Remove a stored stack, if there is one.

        Args:
            name: The stack's name.
        """
        hortora.Profiles(garden(call)).delete(name)

    return api


def for_owner_only(watcher: Watcher, owner: Lore) -> Callable[[Lore], Watcher]:
    """A function that gives the watcher to the tenant that owns the garden, and refuses any other."""

    def watcher_of(lore: Lore) -> Watcher:
        if lore is not owner:
            raise NotFoundError("This token's tenant has no garden on this server.")
        return watcher

    return watcher_of
