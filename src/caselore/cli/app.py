"""The list of verbs, and the entry point that runs one and turns what happens into an exit code."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import click

from caselore.cases.errors import CaseloreError, did_you_mean, quote, render
from caselore.cli import terminal
from caselore.cli.calls import OperationVerb
from caselore.cli.commands import HELP_FLAGS, HELP_WIDTH, SubVerbs, UsageError, Verb, with_flags
from caselore.cli.sources import default_location
from caselore.operations import OPERATIONS, Group

_DESCRIPTION = "Experience memory: the past cases most like a new problem, why they match and how they turned out."

# Every operation is a verb. The function that presents it has its name, and is in its group's module in `verbs/`.
# A module is imported only when one of its verbs runs, so that no verb slows the start of another.
_MODULES = {
    Group.ASK: "queries",
    Group.RECORD: "history",
    Group.BROWSE: "history",
    Group.CURATE: "curation",
    Group.LEARN: "accuracy",
    Group.ADMINISTER: "casebooks",
}
# The verbs that are not found that way, by their heading in the help.
_OTHER_VERBS: dict[str, dict[str, str]] = {
    Group.ASK: {"diagnose": "suggestions.diagnose"},
    Group.RECORD: {"import": "casebooks.import_file"},
    Group.BROWSE: {"export": "casebooks.export"},
    Group.ADMINISTER: {"casebooks": "casebooks.casebooks", "schema": "casebooks.schema", "state": "casebooks.state"},
    "Search notes and review code": {"garden": "garden.garden", "profile": "garden.profile", "review": "review.review"},
    "Give coding agents a memory": {"setup": "hooks.setup", "hook": "hooks.hook"},
    "Serve other programs": {"serve": "servers.serve", "mcp": "servers.mcp", "token": "servers.token"},
    "Back up and check": {"snapshot": "maintenance.snapshot", "check": "maintenance.check", "copy": "maintenance.copy"},
}
# The options that may come before the verb, and how many words each one takes up.
_LEADING_OPTIONS = {"--db": 2, "--index": 2, "--tenant": 2, "--book": 2, "-b": 2, "--json": 1}

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        arguments: The words after "caselore". The default is the process's own.

    Returns:
        The exit code.
    """
    terminal.tolerate_encodings()
    try:
        code = _run(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has all that it wanted.
        terminal.discard_output()
        return 0
    except (CaseloreError, OSError) as error:
        return _report(error, {})
    return code


def _verbs_by_task() -> dict[str, dict[str, str]]:
    """Under each heading of the help, its verbs and the "module.function" in `verbs/` that each one runs."""
    tasks: dict[str, dict[str, str]] = {group: {} for group in Group}
    for name, operation in OPERATIONS.items():
        # At the command line, many cases come from a file, which is `import`.
        verb = "import" if name == "retain_many" else name.replace("_", "-")
        tasks[operation.group][verb] = f"{_MODULES[operation.group]}.{name}"
    for heading, verbs in _OTHER_VERBS.items():
        tasks[heading] = tasks.get(heading, {}) | verbs
    return tasks


def _verb_paths() -> dict[str, str]:
    return {name: path for verbs in _verbs_by_task().values() for name, path in verbs.items()}


def _load_verb(path: str) -> Verb | SubVerbs:
    """The verb at a "module.function" path. An operation that has no function there is shown as plain fields."""
    module, _, name = path.partition(".")
    found: Any = getattr(import_module(f"caselore.cli.verbs.{module}"), name, None)
    if found is None:
        return OperationVerb(OPERATIONS[name])
    return found if isinstance(found, Verb | SubVerbs) else Verb(found)


def all_verbs() -> dict[str, Verb]:
    """Every verb that can be run, by the words that name it, such as "get" or "snapshot create"."""
    found: dict[str, Verb] = {}
    for name, path in _verb_paths().items():
        if isinstance(verb := _load_verb(path), SubVerbs):
            found |= {f"{name} {sub_name}": sub_verb for sub_name, sub_verb in verb.verbs.items()}
        else:
            found[name] = verb
    return found


def _run(words: list[str]) -> int:
    paths = _verb_paths()
    name, words = _take_verb(words)
    if name == "--version":
        from importlib.metadata import version

        terminal.echo(f"caselore {version('caselore')}")
        return 0
    if name is None or name in HELP_FLAGS:
        return _print_help(_main_help(), was_asked=name is not None)
    if name not in paths:
        raise UsageError(f"There is no verb {quote(name)}. {did_you_mean(name, paths)} See caselore --help.")
    program, verb = f"caselore {name}", _load_verb(paths[name])

    if isinstance(verb, SubVerbs):
        name, words = _take_verb(words)
        if name is None or name in HELP_FLAGS:
            return _print_help(_verb_list(program, verb.help, {"Verbs": verb.verbs}), was_asked=name is not None)
        if name not in verb.verbs:
            raise UsageError(f"{program} has no verb {quote(name)}. {did_you_mean(name, verb.verbs)}")
        program, verb = f"{program} {name}", verb.verbs[name]

    try:
        verb.run(program, words)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except CaseloreError as error:
        return _report(error, verb.flags)
    return 0


def _report(error: Exception, flags: Mapping[str, str]) -> int:
    """Print an error, with flags where it names Python arguments, and give its exit code."""
    terminal.warn(f"Error: {render(error, with_flags(flags))}")
    return _MISUSED if isinstance(error, UsageError) else _FAILED


def _take_verb(words: list[str]) -> tuple[str | None, list[str]]:
    """The first word that is not part of a leading option, and the other words in their order."""
    at = 0
    while at < len(words) and (flag := words[at].partition("=")[0]) in _LEADING_OPTIONS:
        at += _LEADING_OPTIONS[flag] if flag == words[at] else 1
    return (words[at], words[:at] + words[at + 1 :]) if at < len(words) else (None, words)


def _print_help(text: str, *, was_asked: bool) -> int:
    """A missing verb gets the help too, but as an error."""
    (terminal.echo if was_asked else terminal.warn)(text)
    return 0 if was_asked else _MISUSED


def _main_help() -> str:
    tasks = _verbs_by_task()
    loaded = {heading: {name: _load_verb(path) for name, path in verbs.items()} for heading, verbs in tasks.items()}
    database = default_location().replace(os.path.expanduser("~") + os.sep, f"~{os.sep}", 1)
    return (
        f"{_verb_list('caselore', _DESCRIPTION, loaded)}\n\n"
        "caselore VERB --help lists a verb's options. --version shows the version.\n"
        "--db, --index, --tenant, --book and --json go before or after the verb.\n"
        f"The database is --db, else CASELORE_DB, else {database}"
    )


def _verb_list(program: str, description: str, sections: Mapping[str, Mapping[str, Verb | SubVerbs]]) -> str:
    """Help that gives each verb's first sentence."""
    page = click.HelpFormatter(max_width=HELP_WIDTH)
    page.write_usage(program, "VERB [OPTIONS]")
    page.write_paragraph()
    with page.indentation():
        page.write_text(description)
    name_width = max(len(name) for verbs in sections.values() for name in verbs)
    for heading, verbs in sections.items():
        with page.section(heading):
            page.write_dl([(name.ljust(name_width), _first_sentence(verb.help)) for name, verb in verbs.items()])
    return page.getvalue().rstrip()


def _first_sentence(help: str) -> str:
    paragraph = " ".join(help.partition("\n\n")[0].split())
    return paragraph.partition(". ")[0].removesuffix(".") + "."
