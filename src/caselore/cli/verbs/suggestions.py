"""Showing a suggestion and its questions, and `diagnose`, which asks those questions at a terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from caselore import InputError, Question, Suggestion
from caselore.cases.errors import quote
from caselore.cases.format import format_number, format_value
from caselore.cases.schema import PROBLEM
from caselore.cli.commands import Option, UsageError
from caselore.cli.display import bar, clipped, draw, note_lines, one_line, table, text
from caselore.cli.precedents import precedent_blocks
from caselore.cli.sources import DatabaseOrFile
from caselore.cli.syntax import Where, WordReader, Words
from caselore.cli.terminal import Output, prompt, warn

if TYPE_CHECKING:
    from rich.console import RenderableType

_OPTION_WIDTH = 40
_MAX_SOLUTION_CHARS = 2000
_MAX_OFFERED_ANSWERS = 5
# What a person types for a feature that they do not know.
_UNKNOWN = ("", "?")
_TRY_AGAIN = "Try again, or press Enter to skip."


def show_suggestion(suggestion: Suggestion, query: Mapping[str, Any], cases: int | None, all_parts: bool) -> None:
    """Print the answer, its rivals, and up to `cases` of the cases behind them."""
    blocks: list[RenderableType] = [text("There is no suggestion.", "bold")]
    if suggestion.value is not None:
        value = one_line(suggestion.value, _MAX_SOLUTION_CHARS)
        blocks = [text(f"Suggested, with probability {suggestion.probability:.2f}: {value}", "bold")]
    if options := suggestion.options:
        is_judged = any(option.worked or option.failed for option in options)
        rows = [
            [
                clipped(option.value, _OPTION_WIDTH),
                bar(option.probability),
                *([format_number(option.worked), format_number(option.failed)] if is_judged else []),
                one_line(option.precedents),
            ]
            for option in options
        ]
        blocks += ["", table(["option", "probability", *([">worked", ">failed"] if is_judged else []), "see"], rows)]
    blocks += note_lines(suggestion.notes)
    if nearest := suggestion.precedents[:cases]:
        blocks += ["", text("The cases behind it:"), *precedent_blocks(nearest, query, all_parts=all_parts)]
    draw(*blocks)


def show_questions(questions: Sequence[Question]) -> None:
    """Print each question with its gain and likely answers."""
    if not questions:
        draw(text("No question is left that would help."))
        return
    rows = [[text(one_line(each.feature), "bold"), f"{each.gain:.2f}", one_line(each.answers)] for each in questions]
    draw(table(["ask about", ">gain in bits", "likely answers"], rows), *note_lines(questions[0].notes))


def diagnose(
    output: Output,
    source: DatabaseOrFile,
    words: Words = None,
    where: Where = None,
    feature: Annotated[
        str | None, Option(metavar="FEATURE", help="The category to find the value of, in place of a solution.")
    ] = None,
    precision: Annotated[
        float, Option(min=0, max=1, metavar="X", help="Stop once answers this sure are right this often.")
    ] = 0.95,
) -> None:
    """Ask the most telling questions in turn, until the solution is clear.

    Type a value, or press Enter if you do not know. The questions go to standard error, and the end of the input stops
    them. Start from what you know by giving a problem or NAME=VALUE words.
    """
    if source.file is None and (flags := source.file_options.given_flags()):
        raise UsageError(f"{next(iter(flags))} says how to read a file, so it needs --from FILE.")
    with source.open() as lore:
        book = lore.casebook(source.book_name(lore))
        reader = WordReader(book)
        problem, features = reader.problem_and_features(words)
        query: dict[str, Any] = {"problem": problem, "features": features, "where": reader.where(where)}
        query["feature"] = None if feature is None else reader.feature_name(feature)
        unknown: list[str] = []
        while book.suggest(**query, precision=precision, track=False).value is None:
            if not (questions := book.questions(**query, skip=unknown, k=1, track=False)):
                break
            try:
                features[questions[0].feature] = answer = _ask(questions[0], reader)
            except EOFError:
                break
            if answer is None:
                unknown.append(questions[0].feature)
        suggestion = book.suggest(**query)
    known = {name: value for name, value in {PROBLEM: problem, **features}.items() if value is not None}
    output.show(suggestion, lambda: show_suggestion(suggestion, known, 1, all_parts=False))


def _ask(question: Question, reader: WordReader) -> Any:
    """The value that the person gives, or None if they do not know. One that cannot be read is asked for again."""
    offered = [one_line(format_value(answer), _OPTION_WIDTH) for answer in question.answers[:_MAX_OFFERED_ANSWERS]]
    more = ", …" if len(question.answers) > len(offered) else ""
    while (typed := prompt(f"{one_line(question.feature)}? ({', '.join(offered)}{more})").strip()) not in _UNKNOWN:
        try:
            value, labels = reader.parser.value(question.feature, typed), reader.parser.choices(question.feature)
        except InputError as error:
            warn(f"{error} {_TRY_AGAIN}")
            continue
        if value is None or isinstance(value, list) or not labels or value in labels:
            return value
        warn(f"No case has {quote(value)}. {_TRY_AGAIN}")
    return None
