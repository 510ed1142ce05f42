"""Hortora's tools, under its names and arguments. Each docstring is what the model reads."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from caselore import Lore, StoreError
from caselore.garden import Garden, hortora
from caselore.garden.watcher import Watcher
from caselore.mcp import garden_replies, replies
from caselore.mcp.server import Access, Grant, Server

_INSTRUCTIONS = (
    "A garden of notes on gotchas and fixes. Before you work on a problem, call gardenSearch. Call "
    "gardenRecordProvenance with the entries that you follow, and when you know whether they worked, "
    "gardenRecordOutcome for each. Failures matter most: they lower misleading entries."
)

Ids = Annotated[str | list[str], Field(description="Entry ids, separated by |.")]
Repo = Annotated[str, Field(description="The repository of the issue that you are working on, such as acme/api.")]
Number = Annotated[int, Field(description="That issue's number.")]
Stack = Annotated[str | None, Field(description="The versions you use, such as quarkus:3.36.1|jdk:26.0.2.")]


def garden_server(grant: Grant, keeper_of: Callable[[Lore], Watcher]) -> Server:
    """A server over the garden of whichever `Lore` a request is granted. The caller starts and stops the keepers."""
    return add_garden(Server(grant, _INSTRUCTIONS), keeper_of)


def add_garden(server: Server, keeper_of: Callable[[Lore], Watcher]) -> Server:
    tools = _Tools(keeper_of, server.remote)
    for reading in (tools.gardenSearch, tools.gardenStatus, tools.gardenUnretrieved, tools.gardenOutcomeReport):
        server.offer(reading)
    for writing in (tools.gardenRecordProvenance, tools.gardenRecordOutcome, tools.gardenFeedback, tools.gardenReindex):
        server.offer(writing, writes=True)
    return server


class _Tools:
    def __init__(self, keeper_of: Callable[[Lore], Watcher], remote: bool) -> None:
        self._keeper_of, self._remote = keeper_of, remote

    def gardenSearch(
        self,
        access: Access,
        query: Annotated[str, Field(description="The symptom or task in plain words, with any exact error text.")],
        keywords: Annotated[
            str | list[str] | None, Field(description="Exact class, method or setting names, separated by |.")
        ] = None,
        domain: Annotated[str | None, Field(description="Only this domain, such as jvm.")] = None,
        type: Annotated[str | None, Field(description="Only this type, such as gotcha or technique.")] = None,
        tags: Annotated[str | list[str] | None, Field(description="Only with any of these, comma-separated.")] = None,
        limit: Annotated[int | None, Field(description="How many entries: 16 unless given, at most 50.")] = None,
        profile: Annotated[str | None, Field(description="The name of a stored stack. stack overrides it.")] = None,
        stack: Stack = None,
    ) -> str:
        """Search the team's notes on gotchas, techniques and fixes. Use it before you start work, and when stuck.

        Gives the best entries first. Those that are old, were verified on other versions than your stack, or have
        failed for similar problems rank lower.
        """
        garden, keeper = self._garden(access), self._keeper_of(access.lore)
        asked = {"domain": domain, "type": type, "profile": profile, "stack": stack}
        found = hortora.search(
            garden, query, keywords=keywords, tags=tags, limit=limit, track=access.may_write, **asked
        )
        return garden_replies.caveat(keeper) + garden_replies.found(garden, found, self._remote)

    def gardenStatus(self, access: Access) -> str:
        """Say how many entries are indexed, whether indexing is still going on, and which files have problems."""
        return garden_replies.status(self._keeper_of(access.lore), self._remote)

    def gardenReindex(self, access: Access) -> str:
        """Read the folder's changes now, such as an entry that you have just written. Ratings are kept."""
        keeper = self._keeper_of(access.lore)
        if not keeper.resync(replies.SYNC_WAIT_SECONDS):
            return "Reindexing goes on in the background. gardenStatus shows how far it is."
        if error := keeper.errors.get("sync"):
            raise StoreError(f"Reindexing failed. {error}")
        return "Reindexed.\n" + garden_replies.status(keeper, self._remote)

    def gardenUnretrieved(
        self,
        access: Access,
        minDays: Annotated[int | None, Field(description="Younger entries are not reported as unused: 30.")] = None,
        staleDays: Annotated[int | None, Field(description="Days without a retrieval that make one stale: 90.")] = None,
    ) -> str:
        """List entries that need a maintainer: never found, found but rated low, stale, never cited, or duplicated."""
        days = (30 if minDays is None else minDays, 90 if staleDays is None else staleDays)
        garden = self._garden(access)
        return garden_replies.flagged(garden, hortora.unretrieved(garden, *days))

    def gardenOutcomeReport(self, access: Access) -> str:
        """List the rated entries with their confidence and outcome count, the lowest confidence first."""
        garden = self._garden(access)
        return garden_replies.report(garden, hortora.report(garden))

    def gardenRecordProvenance(
        self,
        access: Access,
        issueRepo: Repo,
        issueNumber: Number,
        geIds: Ids,
        specName: Annotated[str | None, Field(description="The design document that they informed.")] = None,
        recordedBy: Annotated[str | None, Field(description="Your name, or the skill's.")] = None,
    ) -> str:
        """Record which entries informed your work on an issue. Repeating the call adds nothing."""
        garden = self._garden(access)
        made = hortora.record_provenance(garden, issueRepo, issueNumber, geIds, spec=specName, by=recordedBy)
        return garden_replies.recorded("provenance", made)

    def gardenRecordOutcome(
        self,
        access: Access,
        geId: Annotated[str, Field(description="The entry's id.")],
        issueRepo: Repo,
        issueNumber: Number,
        workContext: Annotated[str, Field(description="The problem that you used it for, worded as in your search.")],
        successRate: Annotated[float, Field(description="From 0 (its advice failed) to 1 (it worked).")],
        detail: Annotated[str | None, Field(description="What worked, or what was wrong.")] = None,
    ) -> str:
        """Report whether an entry's advice worked. It then ranks higher or lower for similar problems.

        An entry has one rating for each issue: a retry counts once, and a later call replaces the earlier.
        """
        garden = self._garden(access)
        return garden_replies.outcome(
            hortora.record_outcome(garden, geId, issueRepo, issueNumber, workContext, successRate, detail)
        )

    def gardenFeedback(
        self,
        access: Access,
        geIds: Ids,
        outcome: Annotated[
            str, Field(description="HIGHLY_RELEVANT, RELEVANT, PARTIALLY_RELEVANT, NOT_RELEVANT or OUTDATED.")
        ],
        issueRepo: Repo,
        issueNumber: Number,
        stack: Stack = None,
    ) -> str:
        """Say how relevant several entries were to an issue. For one that you tried, use gardenRecordOutcome.

        This replaces an earlier label for the same issue. An entry that has an outcome for that issue keeps it.
        """
        made = hortora.record_feedback(self._garden(access), geIds, outcome, issueRepo, issueNumber, stack)
        return garden_replies.recorded("feedback", made)

    def _garden(self, access: Access) -> Garden:
        return self._keeper_of(access.lore).current(replies.SYNC_WAIT_SECONDS)
