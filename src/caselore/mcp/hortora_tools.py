"""The garden's tools under the names of Hortora, another server of notes, so that skills written for it work here.

A tool's docstring is what the model reads.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Annotated, cast

from pydantic import Field

from caselore import Entry, Retrieval, StoreError
from caselore.garden import Garden, GardenEntry, GardenMatch, hortora
from caselore.garden.hortora import Flagged, Rated, Recorded
from caselore.garden.watcher import Watcher
from caselore.mcp.protocol import Access, Server
from caselore.mcp.replies import REPLY_CHARS, WARNING, clipped, fenced, line
from caselore.mcp.scope import SYNC_WAIT_SECONDS, Scope

# The rest is for the sentences around the stored text.
_ROOM = REPLY_CHARS - 1_500
# The most and the least that one entry of a search is given.
_ENTRY_CHARS = 6_000
_LEAST_BODY = 400
_PROBLEMS = 20
_UNRATED = "No outcome has been recorded yet."

Ids = Annotated[str | list[str], Field(description="Entry ids, separated by |.")]
Repo = Annotated[str, Field(description="The repository of the issue that you are working on, such as acme/api.")]
Number = Annotated[int | str, Field(description="That issue's number, or its key, such as ENG-12.")]
Stack = Annotated[str | None, Field(description="The versions you use, such as quarkus:3.36.1|jdk:26.0.2.")]


def add_hortora_tools(server: Server, scope: Scope) -> None:
    """Add the tools that skills written for Hortora call. The scope must have a garden."""
    tools = _Tools(scope, server.remote)
    for reading in (tools.gardenSearch, tools.gardenStatus, tools.gardenUnretrieved, tools.gardenOutcomeReport):
        server.offer(reading)
    for writing in (tools.gardenRecordProvenance, tools.gardenRecordOutcome, tools.gardenFeedback, tools.gardenReindex):
        server.offer(writing, writes=True)


class _Tools:
    def __init__(self, scope: Scope, remote: bool) -> None:
        assert scope.watcher_of is not None
        self._garden, self._watcher_of, self._remote = scope.garden, scope.watcher_of, remote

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
        garden, watcher = self._garden(access), self._watcher_of(access.lore)
        filters = {"domain": domain, "type": type, "profile": profile, "stack": stack}
        found = hortora.search(
            garden, query, keywords=keywords, tags=tags, limit=limit, track=access.may_write, **filters
        )
        return sync_caveat(watcher) + search_reply(garden, found, self._remote)

    def gardenStatus(self, access: Access) -> str:
        """Say how many entries are indexed, whether indexing is still going on, and which files have problems."""
        return status_reply(self._watcher_of(access.lore), self._remote)

    def gardenReindex(self, access: Access) -> str:
        """Read the folder's changes now, such as an entry that you have just written. Ratings are kept."""
        watcher = self._watcher_of(access.lore)
        if not watcher.resync(SYNC_WAIT_SECONDS):
            return "Reindexing goes on in the background. gardenStatus shows how far it is."
        if error := watcher.errors.get("sync"):
            raise StoreError(f"Reindexing failed. {error}")
        return "Reindexed.\n" + status_reply(watcher, self._remote)

    def gardenUnretrieved(
        self,
        access: Access,
        minDays: Annotated[int | None, Field(description="Younger entries are not reported as unused: 30.")] = None,
        staleDays: Annotated[int | None, Field(description="Days without a retrieval that make one stale: 90.")] = None,
    ) -> str:
        """List entries that need a maintainer: never found, found but rated low, stale, never cited, or duplicated."""
        days = (30 if minDays is None else minDays, 90 if staleDays is None else staleDays)
        garden = self._garden(access)
        return signals_reply(garden, hortora.unretrieved(garden, *days))

    def gardenOutcomeReport(self, access: Access) -> str:
        """List the rated entries with their confidence and outcome count, the lowest confidence first."""
        garden = self._garden(access)
        return report_reply(garden, hortora.report(garden))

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
        return recorded_reply("provenance", made)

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
        return outcome_reply(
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
        return recorded_reply("feedback", made)


# Replies


def sync_caveat(watcher: Watcher) -> str:
    if "sync" in watcher.errors:
        return "The last sync failed, so recent changes are missing. gardenStatus says why.\n"
    return "" if watcher.ready() else "The garden is still being indexed, so recent changes may be missing.\n"


def search_reply(garden: Garden, retrieval: Retrieval, remote: bool) -> str:
    """Every match is shown, since each was logged as retrieved. The best get the room that the rest can spare."""
    notes = [fenced(line("Note: " + " ".join(retrieval.notes), 450))] if retrieval.notes else []
    if not (matches := cast(Sequence[GardenMatch], retrieval.matches)):
        return "\n".join(["No garden entry matches. Try other words, or fewer filters.", *notes])
    entries = [garden.entry(str(match.case.id)) for match in matches]
    share = _ROOM // len(matches)
    headings = [clipped(_heading(*pair), share - 100) for pair in zip(entries, matches, strict=True)]
    least = [min(share, len(heading) + _LEAST_BODY) for heading in headings]
    blocks, spare = [], _ROOM - sum(least)
    for entry, match, heading, own in zip(entries, matches, headings, least, strict=True):
        blocks.append(_block(heading, entry.body.strip(), match.passage, min(own + spare, _ENTRY_CHARS)))
        spare += own - len(blocks[-1]) - 1
    rest = "" if remote else f"read its file in {line(garden.folder, 500)} or "
    lead = (
        f"Entries found: {len(matches)}, best first (retrieval {retrieval.id}). For the rest of an excerpt, "
        f"{rest}search with a lower limit. Report back with gardenRecordOutcome."
    )
    return "\n".join([f"{lead} {WARNING}", *notes, *blocks])


def _heading(entry: GardenEntry, match: GardenMatch) -> str:
    facts = {
        "ID": entry.id,
        "Relevance": f"{match.score:.2f}",
        "Rated": match.feedback_count and _rating(match.usefulness, match.feedback_count),
        "File": entry.path,
        "Domain": entry.domain,
        "Type": entry.type,
        "Verified on": entry.front_matter.get("verified_on"),
    }
    facts_text = " · ".join(f"{name}: {line(fact)}" for name, fact in facts.items() if fact)
    return f"## {line(entry.title, 160)}\n{facts_text}"


def _block(heading: str, body: str, passage: str, room: int) -> str:
    if len(body) < room and len(whole := fenced(f"{heading}\n\n{body}")) < room:
        return whole
    start = f"{heading}\n\nExcerpt: "
    width = room - len(fenced(start)) - 1
    # Given room to spare, go on from the passage: the fix tends to follow the symptom.
    text = body[at:] if (at := body.find(passage)) >= 0 else passage
    while len(block := fenced(start + clipped(text, width))) >= room and width > 0:
        width -= len(block) - room + 1
    return block


def _rating(confidence: float, count: int) -> str:
    return f"confidence {confidence:.2f}, {count} outcome{'s' * (count != 1)}"


def status_reply(watcher: Watcher, remote: bool) -> str:
    lines, synced = [f"Folder: {line(watcher.folder.name if remote else watcher.folder, 500)}"], watcher.last_sync
    if synced is not None:
        counts = {name: count for name, count in synced.to_dict().items() if count and name != "problems"}
        lines.append(f"Indexed entries: {sum(counts.values()) - synced.removed}")
        lines.append("Last sync: " + (", ".join(f"{count} {name}" for name, count in counts.items()) or "no notes"))
    lines += [f"The {job} is at {done} of {total}." for job, (done, total) in watcher.progress.copy().items()]
    if not watcher.ready():
        lines.append("The garden is still being indexed.")
    for job, error in watcher.errors.copy().items():
        lines.append(f"The {job} failed: " + ("the server's log says why." if remote else line(error, 500)))
    if synced is not None and synced.problems:
        rows = [f"{line(each.path)}: {line(each.message, 300)}" for each in synced.problems[:_PROBLEMS]]
        lines += [
            f"Problems in files: {len(synced.problems)}. {WARNING}",
            _fenced_rows(rows, len(synced.problems), _ROOM),
        ]
    return "\n".join(lines)


def signals_reply(garden: Garden, signals: Sequence[Flagged]) -> str:
    """Each kind has its own share, so that thousands of unread entries cannot push out the few that mislead."""
    if not signals:
        return "No entry is flagged."
    kinds = {kind: list(group) for kind, group in groupby(signals, key=lambda signal: signal.kind)}
    parts = [f"Entries that need attention. {WARNING}"]
    for kind, group in kinds.items():
        rows = (f"{_entry_row(garden, each.id)} ({_evidence(each)})" for each in group)
        parts += [f"{kind} ({len(group)})", _fenced_rows(rows, len(group), _ROOM // len(kinds))]
    return "\n".join(parts)


def _evidence(signal: Flagged) -> str:
    rounded = {name: round(value, 2) if isinstance(value, float) else value for name, value in signal.evidence.items()}
    return line(", ".join(f"{name} {value}" for name, value in rounded.items()))


def report_reply(garden: Garden, rated: Sequence[Rated]) -> str:
    if not rated:
        return _UNRATED
    rows = (_rated_row(garden, each) for each in rated)
    return f"Rated entries: {len(rated)}, lowest confidence first. {WARNING}\n{_fenced_rows(rows, len(rated), _ROOM)}"


def plain_report(garden: Garden, rated: Sequence[Rated]) -> str:
    """The whole report, for a reader with no context window."""
    return "\n".join([_rated_row(garden, each) for each in rated] or [_UNRATED]) + "\n"


def _rated_row(garden: Garden, rated: Rated) -> str:
    return f"{_entry_row(garden, rated.id)} ({_rating(rated.confidence, rated.outcomes)})"


def _entry_row(garden: Garden, entry_id: str) -> str:
    return f"- {line(entry_id)}: {line(garden.entry(entry_id).title, 100)}"


def _fenced_rows(rows: Iterable[str], total: int, room: int) -> str:
    kept: list[str] = []
    for row in rows:
        if (room := room - len(row) - 3 * row.count("<") - 1) < 0:
            break
        kept.append(row)
    return fenced("\n".join(kept)) + (f"\n… and {total - len(kept)} more." if len(kept) < total else "")


def outcome_reply(entry: Entry) -> str:
    return f"Outcome recorded. The entry now has {_rating(entry.usefulness, entry.feedback_count)}."


def recorded_reply(what: str, made: Recorded) -> str:
    text = f"Recorded {what} for {len(made.ids)} {'entry' if len(made.ids) == 1 else 'entries'}."
    if made.kept:
        text += f" An outcome for this issue outranks a label, and stays: {line(', '.join(made.kept), 1000)}."
    return text + (f" Not in the garden, so skipped: {line(', '.join(made.unknown), 1000)}" if made.unknown else "")
