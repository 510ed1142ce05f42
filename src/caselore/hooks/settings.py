"""Each client's settings files, and the edits that register caselore in them or take it out."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path
from typing import Any, NamedTuple

from caselore import InputError
from caselore.hooks.events import EVENTS, TOOLS, Kind

SERVER = "caselore"
# Longer than the hook's own deadline, so that a client never has to kill it.
_TIMEOUT_SECONDS = 15
_OUR_HOOK = re.compile(r"""caselore(?:\.exe)?["']? hook\b""")
_TOML_TABLE = re.compile(r"(?m)^(?=[ \t]*\[)")
_OUR_TOML_TABLE = re.compile(rf"""\s*\[\s*mcp_servers\s*\.\s*["']?{SERVER}["']?\s*[\].]""")


class Commands(NamedTuple):
    """What a client is to run.

    Attributes:
        mcp: The MCP server's command line.
        hook: The hook's command line.
        variables: The environment variables that the server needs, such as a token.
    """

    mcp: Sequence[str]
    hook: Sequence[str]
    variables: Sequence[str] = ()


@dataclass(frozen=True)
class Edit:
    """A change to one file. A text of None is no file."""

    path: Path
    before: str | None
    after: str | None

    @property
    def changed_lines(self) -> list[str]:
        """The lines that go and come, marked "-" and "+". Other lines are left out, since they may hold secrets."""
        before, after = ((text or "").splitlines() for text in (self.before, self.after))
        return [line for line in list(unified_diff(before, after, n=0, lineterm=""))[2:] if not line.startswith("@@")]

    def apply(self) -> None:
        """Replace the file in one step, keeping its permissions, and any link that leads to it."""
        if _read(self.path) != self.before:
            raise InputError(f"{self.path} has just been changed by another program. Run this again.")
        target = Path(os.path.realpath(self.path))
        if self.after is None:
            target.unlink()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(self.after.encode())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def settings_files(client: str, project: Path | None) -> tuple[Path, Path]:
    """The files that hold a client's MCP servers and its hooks: a project's, or with None the user's."""
    base = project or Path.home()

    def folder(name: str, variable: str) -> Path:
        return Path(moved) if project is None and (moved := os.environ.get(variable)) else base / name

    match client:
        case "claude-code":
            servers = base / ".mcp.json" if project else folder("", "CLAUDE_CONFIG_DIR") / ".claude.json"
            return servers, folder(".claude", "CLAUDE_CONFIG_DIR") / "settings.json"
        case "codex":
            return folder(".codex", "CODEX_HOME") / "config.toml", folder(".codex", "CODEX_HOME") / "hooks.json"
        case "gemini":
            both = folder("", "GEMINI_CLI_HOME") / ".gemini" / "settings.json"
            return both, both
    return base / ".cursor" / "mcp.json", base / ".cursor" / "hooks.json"


def plan_edits(client: str, project: Path | None, commands: Commands | None) -> list[Edit]:
    """The edits that register `commands` with a client, or with None remove them. Nothing is written.

    Raises:
        InputError: A file cannot be edited without losing something in it.
    """
    servers_file, hooks_file = settings_files(client, project)
    before = {path: _read(path) for path in (servers_file, hooks_file)}
    after = dict(before)
    if client == "codex":
        after[servers_file] = _edit_toml(servers_file, after[servers_file], commands)
    else:
        after[servers_file] = _edit_json(
            servers_file, after[servers_file], lambda data: _set_server(data, client, commands)
        )
    after[hooks_file] = _edit_json(hooks_file, after[hooks_file], lambda data: _set_hooks(data, client, commands))
    # A link is someone's own arrangement, so the file behind it is emptied and not removed.
    after |= {
        path: "{}\n" if path.suffix == ".json" else ""
        for path in after
        if after[path] is None and before[path] and path.is_symlink()
    }
    return [Edit(path, before[path], after[path]) for path in before if before[path] != after[path]]


def _read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as that. Nothing was changed.") from None


def _edit_json(path: Path, text: str | None, change: Callable[[dict[str, Any]], None]) -> str | None:
    try:
        settings = json.loads((text or "").removeprefix("\ufeff").strip() or "{}")
    except ValueError as error:
        raise InputError(
            f"{path} is not plain JSON ({error}). If it has comments, rewriting it would lose them: take them out, or "
            "run this in an empty folder and copy the result. Nothing was changed."
        ) from None
    changed = deepcopy(settings)
    try:
        change(changed)
    except (AttributeError, TypeError):
        raise InputError(f"{path} is not laid out as the client's settings are. Nothing was changed.") from None
    if changed == settings:
        return text
    if not changed:
        return None
    indent = re.search(r'\n([ \t]+)"', text or "")
    written = json.dumps(changed, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
    # JavaScript writes half of an emoji, where it has cut a text short, as an escape. UTF-8 cannot hold it otherwise.
    written = written.encode(errors="backslashreplace").decode()
    return written.replace("\n", "\r\n") if "\r\n" in (text or "") else written


def _set_server(settings: dict[str, Any], client: str, commands: Commands | None) -> None:
    servers = settings.get("mcpServers", {})
    if commands is None:
        if servers.pop(SERVER, None) is not None and not servers:
            del settings["mcpServers"]
        return
    # What the user has added to the entry stays, unless it names another way to reach the server.
    entry = {key: value for key, value in servers.get(SERVER, {}).items() if key not in ("url", "httpUrl", "type")}
    entry |= {"command": commands.mcp[0], "args": list(commands.mcp[1:])}
    if commands.variables:
        prefix = "env:" if client == "cursor" else ""
        entry["env"] = {name: f"${{{prefix}{name}}}" for name in commands.variables} | entry.get("env", {})
    settings["mcpServers"] = servers | {SERVER: entry}


def _set_hooks(settings: dict[str, Any], client: str, commands: Commands | None) -> None:
    hooks = settings.get("hooks", {})
    wanted = (
        {} if commands is None else {name: _hook_entry(client, kind, commands) for name, kind in EVENTS[client].items()}
    )
    had_hooks = bool(hooks)
    for name in EVENTS[client]:
        entries = hooks.get(name, [])
        # One that is as it should be keeps its place, by which Codex remembers that it is trusted.
        if wanted.get(name) in entries:
            continue
        updated = [kept for entry in entries if (kept := _without_our_hook(entry))] + ([wanted[name]] if wanted else [])
        if updated:
            hooks[name] = updated
        elif entries:
            del hooks[name]
    if hooks:
        if client == "cursor" and wanted:
            settings.setdefault("version", 1)
        settings["hooks"] = hooks
    elif had_hooks:
        del settings["hooks"]
        if settings.keys() == {"version"}:
            settings.clear()


def _hook_entry(client: str, kind: Kind, commands: Commands) -> dict[str, Any]:
    command = subprocess.list2cmdline(commands.hook) if os.name == "nt" else shlex.join(commands.hook)
    matcher = {"matcher": TOOLS[client]} if kind is Kind.TOOL else {}
    if client == "cursor":
        return {"command": command, "timeout": _TIMEOUT_SECONDS, **matcher}
    timeout = _TIMEOUT_SECONDS * 1000 if client == "gemini" else _TIMEOUT_SECONDS
    return {**matcher, "hooks": [{"type": "command", "command": command, "timeout": timeout}]}


def _without_our_hook(entry: dict[str, Any]) -> dict[str, Any] | None:
    """An event's entry, which is a hook or a group of them, or None if nothing else is in it."""
    if not entry.get("hooks"):
        return None if _OUR_HOOK.search(entry.get("command", "")) else entry
    others = [hook for hook in entry["hooks"] if _without_our_hook(hook)]
    return entry | {"hooks": others} if others else None


def _edit_toml(path: Path, text: str | None, commands: Commands | None) -> str | None:
    """Replace the server's own table as text, so that the rest keeps its comments and layout."""
    try:
        settings = tomllib.loads(text or "")
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML ({error}). Nothing was changed.") from None
    servers = settings.get("mcp_servers", {})
    old = servers.get(SERVER) if isinstance(servers, dict) else None
    new = None
    if commands is not None:
        new = {key: value for key, value in (old or {}).items() if key != "url"}
        new |= {"command": commands.mcp[0], "args": list(commands.mcp[1:])}
        if commands.variables:
            new["env_vars"] = list(dict.fromkeys([*new.get("env_vars", ()), *commands.variables]))
    if new == old:
        return text

    edited = "".join(_without_our_table(table) for table in _TOML_TABLE.split(text or "")).rstrip()
    edited += "\n" if edited else ""
    if new is not None:
        lines = [f"[mcp_servers.{SERVER}]", *(f"{_toml_key(key)} = {_toml_value(value)}" for key, value in new.items())]
        edited += ("\n" if edited else "") + "\n".join(lines) + "\n"
    try:
        is_faithful = _other_settings(tomllib.loads(edited)) == _other_settings(settings)
        is_faithful &= tomllib.loads(edited).get("mcp_servers", {}).get(SERVER) == new
    except (tomllib.TOMLDecodeError, AttributeError, TypeError):
        is_faithful = False
    if not is_faithful:
        raise InputError(f"In {path}, write each MCP server as a table, [mcp_servers.NAME]. Nothing was changed.")
    return edited or None


def _without_our_table(table: str) -> str:
    if not _OUR_TOML_TABLE.match(table):
        return table
    # Comments at its end introduce the next table.
    lines = table.splitlines(keepends=True)
    last_own = max(index for index, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#"))
    return "".join(lines[last_own + 1 :]).lstrip()


def _other_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {
        "mcp_servers": {name: entry for name, entry in settings.get("mcp_servers", {}).items() if name != SERVER}
    }


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml_value(key)


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml_key(key)} = {_toml_value(item)}' for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False)
