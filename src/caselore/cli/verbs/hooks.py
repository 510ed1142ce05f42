"""Verbs for coding agents: one sets a client up, and the other is what its hooks run."""

import json
import logging
import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import parse_qs, urlsplit

import caselore
from caselore.cases.errors import InputError, NotFoundError, did_you_mean, missing_extra, quote
from caselore.cases.redaction import mask_credentials
from caselore.cli.commands import Argument, Option, UsageError, Verb
from caselore.cli.sources import Database
from caselore.cli.terminal import echo, warn
from caselore.hooks.events import EVENTS, read_event
from caselore.hooks.handler import DEFAULT_BOOK, Handler

# The agent waits for each hook, so past this it goes on without.
_DEADLINE_SECONDS = 4
# A reader never waits for a writer, and a run that cannot be stored now is kept for the next time.
_LOCK_SECONDS = 0.5
# Over a network, the same limit covers each request.
_REQUEST_SECONDS = 3
_MAX_PAYLOAD_BYTES = 50_000_000
_CLIENT_ALIASES = {"claude": "claude-code", "gemini-cli": "gemini"}
_NEXT_STEPS = {
    "claude-code": "Restart Claude Code, and approve the server when it asks.",
    "codex": "Start Codex, and trust the new hooks when it asks. It runs none until then.",
    "gemini": "Restart Gemini CLI. It uses a project's settings only in a folder that you trust.",
    "cursor": "Restart Cursor, and enable the server if it asks.",
}


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The options that say what an agent is shown."""

    HEADING: ClassVar = "What the agent sees"

    garden: Annotated[str | None, Option(metavar="FOLDER", help="These markdown notes too.")] = None
    project: Annotated[
        str | None, Option(metavar="NAME", help="The project's name. Else its git origin, else its path.")
    ] = None
    all_projects: Annotated[bool, Option(help="The runs of every project, and not only its own.")] = False


def setup(
    client: Annotated[str, Argument(help=f"One of: {', '.join(EVENTS)}.")],
    database: Database,
    scope: Scope,
    all_tools: Annotated[bool, Option(help="Offer every MCP tool, Hortora's too, and not only the core.")] = False,
    user: Annotated[bool, Option(help="Change your own settings, and not this folder's.")] = False,
    remove: Annotated[bool, Option(help="Take out what setup added. Stored cases stay.")] = False,
    dry_run: Annotated[bool, Option(help="Show the changes without making them.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first at a terminal.")] = False,
) -> None:
    """Give a coding agent the MCP server and the hooks. Its other settings are kept."""
    from caselore.hooks.settings import Commands, plan_edits

    client = _CLIENT_ALIASES.get(client.lower(), client.lower())
    if client not in EVENTS:
        raise UsageError(f"There is no client {quote(client)}. {did_you_mean(client, EVENTS)}")
    commands = None if remove else Commands(*_command_lines(database, scope, "all" if all_tools else "core"))
    edits = plan_edits(client, None if user else Path.cwd(), commands)
    for edit in edits:
        verb = "Create" if edit.before is None else "Delete" if edit.after is None else "Change"
        echo("\n".join([f"{verb} {edit.path}", *(mask_credentials(line) for line in edit.changed_lines), ""]))
    if not edits:
        echo("Nothing to remove." if remove else "Already set up.")
    elif dry_run or not (yes or _confirm()):
        echo("Nothing was changed.")
    else:
        for edit in edits:
            edit.apply()
        echo("Removed." if remove else f"Done. {_NEXT_STEPS[client]}")
    if commands and not find_spec("mcp"):
        warn(f"Warning: the hooks work, but not yet the server. {missing_extra('It', 'mcp')}")


def _confirm() -> bool:
    if not sys.stdin.isatty():
        return True
    try:
        return input("Make these changes? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _command_lines(database: Database, scope: Scope, tools: str) -> tuple[list[str], list[str], list[str]]:
    """The server's and the hook's command lines, and the environment variables that they need."""
    # By its full path, since a client seldom has the virtual environment on its PATH.
    script = Path(sys.executable).with_name("caselore.exe" if os.name == "nt" else "caselore")
    program = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "caselore"]
    shared, variables = [], []
    location = database.location
    if location.startswith(("http://", "https://")):
        if scope.garden is not None:
            raise UsageError("With a server's URL, its own notes are served. Leave out --garden.")
        variables.append("CASELORE_TOKEN")
    for flag, variable, given, value in (
        ("--db", "CASELORE_DB", database.db, location if "://" in location else os.path.abspath(location)),
        ("--index", "CASELORE_INDEX", database.index, database.index_url),
    ):
        if value and not _has_password(value):
            shared += [flag, value]
        elif given:
            raise InputError(
                f"{flag} holds a password, which must not go into a settings file. Set {variable} instead."
            )
        elif value:
            variables.append(variable)
    if database.tenant != Database.tenant:
        shared += ["--tenant", database.tenant]
    if scope.garden is not None:
        if not os.path.isdir(garden := os.path.abspath(os.path.expanduser(scope.garden))):
            raise NotFoundError(f"There is no folder {quote(garden)}. Check --garden.")
        shared += ["--garden", garden]
    own = [
        *(["--book", database.book] if database.book else []),
        *(["--project", scope.project] if scope.project else []),
        *(["--all-projects"] if scope.all_projects else []),
    ]
    return [*program, "mcp", "--tools", tools, *shared], [*program, "hook", *shared, *own], variables


def _has_password(location: str) -> bool:
    if "://" not in location:
        return False
    url = urlsplit(location)
    return url.password is not None or not parse_qs(url.query).keys().isdisjoint(("password", "api_key"))


def _hook(database: Database, scope: Scope) -> None:
    """Answer a coding agent's hook, given as JSON on the input. It never fails or holds up the agent.

    A prompt gets a brief, a failed command its lesson, and a run that ends is stored in the casebook "runs".
    """
    logging.basicConfig(level=logging.WARNING, format="caselore: %(message)s")
    answered = threading.Event()
    worker = threading.Thread(target=_answer, args=(database, scope, answered), daemon=True)
    worker.start()
    worker.join(_DEADLINE_SECONDS)
    if worker.is_alive():
        if not answered.is_set():
            warn(f"caselore: no answer in {_DEADLINE_SECONDS} seconds.")
        # Python cannot shut down under a thread that is stuck in the store. The store survives a kill.
        os._exit(0)


def _answer(database: Database, scope: Scope, answered: threading.Event) -> None:
    try:
        if (
            event := read_event(json.loads(sys.stdin.buffer.read(_MAX_PAYLOAD_BYTES).decode("utf-8-sig", "replace")))
        ) is None:
            return
        handler, context = _handler(database, scope), ""
        try:
            context = handler.handle(event)
        finally:
            # The answer goes first, since closing writes the log and the index.
            if answer := event.answer(context):
                print(json.dumps(answer), flush=True)
            answered.set()
            handler.close()
    except Exception as error:
        warn(f"caselore: the hook did nothing: {error}")


def _handler(database: Database, scope: Scope) -> Handler:
    from platformdirs import user_state_path

    location, book = database.location, database.book or DEFAULT_BOOK
    is_local = "://" not in location

    def open_lore() -> caselore.Lore:
        return database.open(create=True, timeout=_LOCK_SECONDS if is_local else _REQUEST_SECONDS)

    casebook = repr((os.path.abspath(location) if is_local else location, database.tenant, book))
    journals = (
        user_state_path("caselore", appauthor=False) / "runs" / blake2b(casebook.encode(), digest_size=8).hexdigest()
    )
    return Handler(
        open_lore=open_lore,
        book_name=book,
        journals=journals,
        timeout=_REQUEST_SECONDS,
        project=scope.project,
        all_projects=scope.all_projects,
        garden=scope.garden,
    )


class _HookVerb(Verb):
    def run(self, program: str, words: Sequence[str]) -> None:
        try:
            super().run(program, words)
        except UsageError as error:
            # Its exit code, 2, is how a hook tells the client to block the prompt.
            warn(f"caselore: the hook did nothing: {error}")


hook = _HookVerb(_hook)
