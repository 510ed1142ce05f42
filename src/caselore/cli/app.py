"""Finding the verb, running it and turning what happens into an exit code."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any

import typer

from caselore.cases.errors import CaseloreError, did_you_mean, quote
from caselore.cli import terminal
from caselore.cli.commands import UsageError, command, explain_dashes, skip_help_conversion, take_shortcuts
from caselore.cli.database import default_location

# A verb's module is imported only when it runs, so that no verb slows the start of another.
# A name in capitals is a dict of sub-verbs, and the module's docstring is its help.
VERBS = {
    "import": "casebooks.import_file",
    "export": "casebooks.export",
    "retrieve": "queries.retrieve",
    "calibrate": "queries.calibrate",
    "route": "queries.route",
    "adapt": "queries.adapt",
    "brief": "queries.brief",
    "explain": "queries.explain",
    "tune": "accuracy.tune",
    "untune": "accuracy.untune",
    "evaluate": "accuracy.evaluate",
    "revise": "curation.revise",
    "changes": "curation.changes",
    "unrevise": "curation.unrevise",
    "signals": "curation.signals",
    "usage": "curation.usage",
    "retain": "history.retain",
    "get": "history.get",
    "scan": "history.scan",
    "record-outcome": "history.record_outcome",
    "record-feedback": "history.record_feedback",
    "retract": "history.retract",
    "cite": "history.cite",
    "feedback": "curation.feedback",
    "citations": "curation.citations",
    "retire": "history.retire",
    "supersede": "history.supersede",
    "reinstate": "history.reinstate",
    "erase": "history.erase",
    "casebooks": "casebooks.casebooks",
    "schema": "casebooks.schema",
    "state": "casebooks.state",
    "embed": "queries.embed",
    "compact": "curation.compact",
    "check": "maintenance.check",
    "copy": "maintenance.copy",
    "snapshot": "backups.SNAPSHOT",
    "garden": "garden.GARDEN",
    "review": "review.review",
    "profile": "garden.profile",
    "mcp": "servers.mcp",
    "serve": "servers.serve",
    "token": "maintenance.TOKEN",
}
_LEADING = {"--db": 2, "--index": 2, "--tenant": 2, "--book": 2, "-b": 2, "--json": 1}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    terminal.tolerate_encodings()
    try:
        code = _run(_verb_first(list(sys.argv[1:] if arguments is None else arguments)))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        terminal.discard_output()
        return 0
    except (CaseloreError, OSError) as error:
        terminal.note(f"Error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    return code


def _verb_first(words: list[str]) -> list[str]:
    """Move the shared options from before the verb to after it, where each verb declares them."""
    verb, options, rest = _first_word(words)
    if verb and VERBS.get(verb[0], "").rpartition(".")[2].isupper():
        sub_verb, more, rest = _first_word(rest)
        verb, options = [*verb, *sub_verb], [*options, *more]
    return [*verb, *options, *rest]


def _first_word(words: list[str]) -> tuple[list[str], list[str], list[str]]:
    """The first word that is not a shared option, the options before it, and the words after it."""
    at = 0
    while at < len(words) and (flag := words[at].partition("=")[0]) in _LEADING:
        at += _LEADING[flag] if flag == words[at] else 1
    return words[at : at + 1], words[:at], words[at + 1 :]


def _run(words: list[str]) -> int:
    verb = words[0] if words else ""
    if verb and verb not in VERBS and not verb.startswith("-"):
        raise UsageError(f"There is no verb {quote(verb)}. {did_you_mean(verb, VERBS)} See caselore --help.")
    app = _typer()
    app.callback(epilog=None if verb in VERBS else _epilog())(_root)
    functions: dict[tuple[str, ...], Callable[..., None]] = {}
    for name in [verb] if verb in VERBS else VERBS:
        module, target = loaded(name)
        if not isinstance(target, dict):
            functions[name,] = app.command(name)(command(target))
            continue
        if name == verb and words[1:] and words[1] not in target and not words[1].startswith("-"):
            raise UsageError(f"caselore {name} has no verb {quote(words[1])}. {did_you_mean(words[1], target)}")
        app.add_typer(branch := _typer(), name=name, help=module.__doc__)
        functions |= {(name, each): branch.command(each)(command(function)) for each, function in target.items()}
    group: Any = typer.main.get_command(app)
    for path, function in functions.items():
        built = group
        for name in path:
            skip_help_conversion(built)
            built = built.commands[name]
        take_shortcuts(built, function)
        explain_dashes(built)
    try:
        group.main(words, prog_name="caselore")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _typer() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def loaded(verb: str) -> tuple[ModuleType, Any]:
    """A verb's module, and its function or dict of sub-verbs."""
    path, _, name = VERBS[verb].rpartition(".")
    module = import_module(f"caselore.cli.verbs.{path}")
    return module, getattr(module, name)


def _epilog() -> str:
    default = default_location().replace(os.path.expanduser("~") + os.sep, f"~{os.sep}", 1)
    return (
        "The options --db, --index, --tenant, --book and --json go before or after the verb.\n\n"
        f"\b\nThe database is --db, else CASELORE_DB, else\n{default}"
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.say(f"caselore {version('caselore')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Experience memory: the past cases most like a new problem, why they match and how they turned out."""
