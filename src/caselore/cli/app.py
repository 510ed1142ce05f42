"""Finding the verb, running it and turning what happens into an exit code."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

from caselore.cases.errors import CaseloreError, shown, suggestion
from caselore.cli import terminal
from caselore.cli.commands import UsageError, command
from caselore.cli.database import default_location
from caselore.cli.shortcuts import skip_help_conversion, take_shortcuts

# A verb's module is imported only when it runs, so that no verb slows the start of another.
VERBS = {
    "import": "transfer.import_file",
    "export": "transfer.export",
    "retrieve": "queries.retrieve",
    "calibrate": "queries.calibrate",
    "route": "deciding.route",
    "adapt": "deciding.adapt",
    "brief": "queries.brief",
    "explain": "queries.explain",
    "tune": "learning.tune",
    "untune": "learning.untune",
    "evaluate": "learning.evaluate",
    "revise": "revising.revise",
    "revisions": "revising.revisions",
    "unrevise": "revising.unrevise",
    "retain": "cases.retain",
    "get": "cases.get",
    "scan": "cases.scan",
    "record-outcome": "logs.record_outcome",
    "record-feedback": "logs.record_feedback",
    "retract": "logs.retract",
    "cite": "logs.cite",
    "retire": "lifecycle.retire",
    "supersede": "lifecycle.supersede",
    "reinstate": "lifecycle.reinstate",
    "erase": "lifecycle.erase",
    "casebooks": "books.casebooks",
    "schema": "books.schema",
    "state": "books.state",
}
_LEADING = {"--db": 2, "--tenant": 2, "--book": 2, "-b": 2, "--json": 1}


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
    at = 0
    while at < len(words) and (flag := words[at].partition("=")[0]) in _LEADING:
        at += _LEADING[flag] if flag == words[at] else 1
    return [*words[at : at + 1], *words[:at], *words[at + 1 :]]


def _run(words: list[str]) -> int:
    verb = words[0] if words else ""
    if verb and verb not in VERBS and not verb.startswith("-"):
        raise UsageError(f"There is no verb {shown(verb)}. {suggestion(verb, VERBS)} See caselore --help.")
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback(epilog=None if verb in VERBS else _epilog())(_root)
    functions = {name: app.command(name)(_loaded(name)) for name in ([verb] if verb in VERBS else VERBS)}
    group: Any = typer.main.get_command(app)
    skip_help_conversion(group)
    for name, function in functions.items():
        take_shortcuts(group.commands[name], function)
    try:
        group.main(words, prog_name="caselore")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _loaded(verb: str) -> Callable[..., None]:
    module, _, function = VERBS[verb].rpartition(".")
    return command(getattr(import_module(f"caselore.cli.verbs.{module}"), function))


def _epilog() -> str:
    default = default_location().replace(os.path.expanduser("~") + os.sep, f"~{os.sep}", 1)
    return (
        "Every verb takes --db, --tenant, --book and --json, before or after it.\n\n"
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
