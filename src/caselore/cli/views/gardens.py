"""A garden's syncs, searches and report."""

from collections.abc import Sequence
from typing import cast

from caselore.cases.results import Retrieval
from caselore.cases.wording import count, phrase
from caselore.cli.terminal import say
from caselore.cli.views.curation import listed, usefulness
from caselore.cli.views.phrases import one_line
from caselore.garden import Garden, GardenMatch, Synced
from caselore.revise.curation import Usage

_MOST_PROBLEMS = 50


def show_synced(synced: Synced, book: str) -> None:
    for problem in synced.problems[:_MOST_PROBLEMS]:
        say(f"{one_line(problem.path)}: {one_line(problem.message)}")
    if len(synced.problems) > _MOST_PROBLEMS:
        say(f"… and {len(synced.problems) - _MOST_PROBLEMS:,} more, which --json lists.")
    counts = [f"{amount:,} {kind}" for kind, amount in synced.to_dict().items() if amount and kind != "problems"]
    say(f'Casebook "{book}": {", ".join(counts) or "the folder has no markdown files"}.')


def show_search(found: Retrieval, garden: Garden) -> None:
    is_edited = any(match.feedback_count and match.revision > 1 for match in found.matches)
    outdated = {each.case_id: each.outdated_count for each in garden.book.usage()} if is_edited else {}
    for rank, match in enumerate(cast(tuple[GardenMatch, ...], found.matches), 1):
        entry = garden.entry(str(match.case.id))
        facts = [entry.path or "", f"score {match.score:.2f}"]
        if match.feedback_count:
            facts.append(f"usefulness {match.usefulness:.2f} from {count(match.feedback_count, 'rating')}")
        if outdated.get(entry.id):
            facts[-1] += f", {outdated[entry.id]:,} before a rewrite"
        say(f"{rank}. {one_line(entry.id)}: {one_line(entry.title)}")
        say(f"   {one_line(' · '.join(facts))}")
        say("".join(f"   | {line}".rstrip() + "\n" for line in match.passage.splitlines()))
    for note in found.notes:
        say(f"Note: {one_line(note)}")
    say(f"Retrieval {found.id}" if found.matches else "No entry matches.")


def about(garden: Garden, entry_id: str) -> dict[str, str | None]:
    entry = garden.entry(entry_id)
    return {"path": entry.path, "title": entry.title}


def columns(garden: Garden, entry_id: str) -> list[str]:
    return [one_line(each) for each in about(garden, entry_id).values()]


def show_report(usages: Sequence[Usage], garden: Garden) -> None:
    rows = [
        (
            one_line(each.case_id),
            usefulness(each),
            f"{each.citations:,}",
            f"{each.retrievals:,}",
            phrase(each.last_retrieved)[:10],
            *columns(garden, each.case_id),
        )
        for each in usages
    ]
    listed(("entry", "usefulness", "cited", "retrieved", "last", "path", "title"), rows, "The garden has no entries.")
