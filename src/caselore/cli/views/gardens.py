"""A garden's syncs and searches."""

from typing import cast

from caselore.cases.results import Retrieval
from caselore.cli.terminal import say
from caselore.cli.views.phrases import count, one_line
from caselore.garden import Garden, GardenMatch, Synced

_MOST_PROBLEMS = 50


def show_synced(synced: Synced, book: str) -> None:
    for problem in synced.problems[:_MOST_PROBLEMS]:
        say(f"{one_line(problem.path)}: {one_line(problem.message)}")
    if len(synced.problems) > _MOST_PROBLEMS:
        say(f"… and {len(synced.problems) - _MOST_PROBLEMS:,} more, which --json lists.")
    counts = [f"{amount:,} {kind}" for kind, amount in synced.to_dict().items() if amount and kind != "problems"]
    say(f'Casebook "{book}": {", ".join(counts) or "the folder has no markdown files"}.')


def show_search(found: Retrieval, garden: Garden) -> None:
    for rank, match in enumerate(cast(tuple[GardenMatch, ...], found.matches), 1):
        entry = garden.entry(str(match.case.id))
        facts = [entry.path or "", f"score {match.score:.2f}"]
        if match.feedback_count:
            facts.append(f"usefulness {match.usefulness:.2f} from {count(match.feedback_count, 'rating')}")
        say(f"{rank}. {one_line(entry.id)}: {one_line(entry.title)}")
        say(f"   {one_line(' · '.join(facts))}")
        say("".join(f"   | {line}".rstrip() + "\n" for line in match.passage.splitlines()))
    for note in found.notes:
        say(f"Note: {note}")
    say(f"Retrieval {found.id}" if found.matches else "No entry matches.")
