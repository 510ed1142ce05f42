"""A garden's answers as text for a model."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import cast

from caselore import Entry, Retrieval
from caselore.garden import Garden, GardenEntry, GardenMatch
from caselore.garden.hortora import Flagged, Rated, Recorded
from caselore.garden.watcher import Watcher
from caselore.mcp import replies
from caselore.mcp.replies import WARNING, clipped, fenced, line

# The rest is for the sentences around the stored text.
_ROOM = replies.REPLY_CHARS - 1_500
_LEAST_BODY = 400
_PROBLEMS = 20
_UNRATED = "No outcome has been recorded yet."


def caveat(keeper: Watcher) -> str:
    if "sync" in keeper.errors:
        return "The last sync failed, so recent changes are missing. gardenStatus says why.\n"
    return "" if keeper.ready() else "The garden is still being indexed, so recent changes may be missing.\n"


def found(garden: Garden, retrieval: Retrieval, remote: bool) -> str:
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
        blocks.append(_block(heading, entry.body.strip(), match.passage, min(own + spare, replies.ENTRY_CHARS)))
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
        "Rated": match.feedback_count and _standing(match.usefulness, match.feedback_count),
        "File": entry.path,
        "Domain": entry.domain,
        "Type": entry.type,
        "Verified on": entry.front_matter.get("verified_on"),
    }
    shown = " · ".join(f"{name}: {line(fact)}" for name, fact in facts.items() if fact)
    return f"## {line(entry.title, 160)}\n{shown}"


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


def _standing(confidence: float, count: int) -> str:
    return f"confidence {confidence:.2f}, {count} outcome{'s' * (count != 1)}"


def status(keeper: Watcher, remote: bool) -> str:
    lines, synced = [f"Folder: {line(keeper.folder.name if remote else keeper.folder, 500)}"], keeper.last_sync
    if synced is not None:
        counts = {name: count for name, count in synced.to_dict().items() if count and name != "problems"}
        lines.append(f"Indexed entries: {sum(counts.values()) - synced.removed}")
        lines.append("Last sync: " + (", ".join(f"{count} {name}" for name, count in counts.items()) or "no notes"))
    lines += [f"The {job} is at {done} of {total}." for job, (done, total) in keeper.progress.copy().items()]
    if not keeper.ready():
        lines.append("The garden is still being indexed.")
    for job, error in keeper.errors.copy().items():
        lines.append(f"The {job} failed: " + ("the server's log says why." if remote else line(error, 500)))
    if synced is not None and synced.problems:
        rows = [f"{line(each.path)}: {line(each.message, 300)}" for each in synced.problems[:_PROBLEMS]]
        lines += [f"Problems in files: {len(synced.problems)}. {WARNING}", _listed(rows, len(synced.problems), _ROOM)]
    return "\n".join(lines)


def flagged(garden: Garden, signals: Sequence[Flagged]) -> str:
    """Each kind has its own share, so that thousands of unread entries cannot push out the few that mislead."""
    if not signals:
        return "No entry is flagged."
    kinds = {kind: list(group) for kind, group in groupby(signals, key=lambda signal: signal.kind)}
    parts = [f"Entries that need attention. {WARNING}"]
    for kind, group in kinds.items():
        rows = (f"{_named(garden, each.id)} ({_evidence(each)})" for each in group)
        parts += [f"{kind} ({len(group)})", _listed(rows, len(group), _ROOM // len(kinds))]
    return "\n".join(parts)


def _evidence(signal: Flagged) -> str:
    shown = {name: round(value, 2) if isinstance(value, float) else value for name, value in signal.evidence.items()}
    return line(", ".join(f"{name} {value}" for name, value in shown.items()))


def report(garden: Garden, rated: Sequence[Rated]) -> str:
    if not rated:
        return _UNRATED
    rows = (_rated(garden, each) for each in rated)
    return f"Rated entries: {len(rated)}, lowest confidence first. {WARNING}\n{_listed(rows, len(rated), _ROOM)}"


def plain_report(garden: Garden, rated: Sequence[Rated]) -> str:
    """The whole report, for a reader with no context window."""
    return "\n".join([_rated(garden, each) for each in rated] or [_UNRATED]) + "\n"


def _rated(garden: Garden, rated: Rated) -> str:
    return f"{_named(garden, rated.id)} ({_standing(rated.confidence, rated.outcomes)})"


def _named(garden: Garden, entry_id: str) -> str:
    return f"- {line(entry_id)}: {line(garden.entry(entry_id).title, 100)}"


def _listed(rows: Iterable[str], total: int, room: int) -> str:
    kept: list[str] = []
    for row in rows:
        if (room := room - len(row) - 3 * row.count("<") - 1) < 0:
            break
        kept.append(row)
    return fenced("\n".join(kept)) + (f"\n… and {total - len(kept)} more." if len(kept) < total else "")


def outcome(entry: Entry) -> str:
    return f"Outcome recorded. The entry now has {_standing(entry.usefulness, entry.feedback_count)}."


def recorded(what: str, made: Recorded) -> str:
    text = f"Recorded {what} for {len(made.ids)} {'entry' if len(made.ids) == 1 else 'entries'}."
    if made.kept:
        text += f" An outcome for this issue outranks a label, and stays: {line(', '.join(made.kept), 1000)}."
    return text + (f" Not in the garden, so skipped: {line(', '.join(made.unknown), 1000)}" if made.unknown else "")
