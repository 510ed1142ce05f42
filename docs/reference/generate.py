"""A MkDocs hook that fills in the command, HTTP and MCP references.

It asks the real program: `--help` for the commands, and a server on loopback for the routes and tools. Those are built
from `caselore.operations`, so the manual shows what a user would get.
"""

import contextlib
import html
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from unittest.mock import patch

import httpx

from caselore.cli import main

MARKER = re.compile(r"<!-- generated: (\w+) -->")


def on_page_markdown(markdown, **_):
    writers = {"commands": commands, "routes": routes, "tools": tools}
    return MARKER.sub(lambda marker: "\n\n".join(writers[marker[1]]()), markdown)


def commands():
    for heading, verbs in listed_verbs(help_text()).items():
        yield f"## {heading}"
        for verb in verbs:
            sub_verbs = [name for names in listed_verbs(help_text(verb)).values() for name in names]
            for words in [(verb, name) for name in sub_verbs] or [(verb,)]:
                yield f"### {' '.join(words)}"
                yield f"```text\n{help_text(*words)}```"


@cache
def help_text(*words):
    with patch.dict(os.environ, COLUMNS="100"), contextlib.redirect_stdout(io.StringIO()) as output:
        if main([*words, "--help"]) != 0:
            raise RuntimeError(f"caselore {' '.join(words)} --help failed.")
    return output.getvalue()


def listed_verbs(text):
    """The verbs under each heading of a help page, other than those of its arguments and options."""
    if not re.match(r"Usage: .*(VERB|COMMAND)", text):
        return {}
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", text, re.MULTILINE)
    verbs = {heading: re.findall(r"^  ([a-z][\w-]*) ", rows, re.MULTILINE) for heading, rows in sections}
    return {heading: names for heading, names in verbs.items() if names}


def routes():
    spec, _ = ask_server()
    by_tag = defaultdict(list)
    for path, methods in spec["paths"].items():
        for method, route in methods.items():
            by_tag[route["tags"][0]].append((f"{method.upper()} {path}", route))
    for tag, tagged in by_tag.items():
        yield f"## {tag}"
        for title, route in tagged:
            yield f"### `{title}`"
            yield prose(f"{route['summary']} {route.get('description', '')}")
            query = [
                (
                    f"?{field['name']}",
                    {"description": field.get("description", "")} | field["schema"],
                    field["required"],
                )
                for field in route.get("parameters", ())
                if field["in"] == "query"
            ]
            body = route.get("requestBody", {})
            schema = body.get("content", {}).get("application/json", {}).get("schema", {})
            if "$ref" in schema:
                schema = spec["components"]["schemas"][type_name(schema)]
            yield prose(body.get("description", ""))
            yield table([*query, *fields(schema)])


def tools():
    _, listed = ask_server()
    for tool in listed:
        yield f"## {tool['name']}"
        yield prose(tool["description"])
        yield table(fields(tool["inputSchema"]))


@cache
def ask_server():
    """The OpenAPI document and the MCP tools of a server that has a garden, so that everything is on."""
    with tempfile.TemporaryDirectory() as folder:
        serve = ["serve", "--db", Path(folder, "lore.db"), "--garden", folder, "--port", "0", "--quiet"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CASELORE_")}
        with subprocess.Popen(
            [sys.executable, "-m", "caselore", *serve],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as server:
            try:
                with httpx.Client(base_url=announced_address(server), trust_env=False, timeout=60) as client:
                    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
                    listing = client.post("/mcp", json=call, headers={"Accept": "application/json"})
                    return client.get("/openapi.json").json(), listing.json()["result"]["tools"]
            finally:
                server.terminate()


def announced_address(server):
    output = ""
    for line in server.stdout:
        output += line
        if address := re.search(r"http://127\.0\.0\.1:\d+", line):
            return address[0]
    raise RuntimeError(f"caselore serve did not start:\n{output}")


def fields(schema):
    """The name, schema and need of each property of a JSON Schema."""
    return [(name, field, name in schema.get("required", ())) for name, field in schema.get("properties", {}).items()]


def table(rows):
    lines = ["| Field | Type | Default | Meaning |", "|---|---|---|---|"]
    for name, field, is_required in rows:
        default = "" if field.get("default") is None else f"`{json.dumps(field['default'])}`"
        meaning = prose(field.get("description", ""))
        lines.append(f"| `{name}` | {type_name(field)} | {'Required' if is_required else default} | {meaning} |")
    return "\n".join(lines) if rows else ""


def type_name(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(
            dict.fromkeys(type_name(option) for option in schema["anyOf"] if option.get("type") != "null")
        )
    if "enum" in schema:
        return " or ".join(f"`{choice}`" for choice in schema["enum"])
    kind = schema.get("type", "any")
    if kind == "array" and schema.get("items"):
        return f"array of {type_name(schema['items'])}"
    return kind if isinstance(kind, str) else " or ".join(kind)


def prose(text):
    """A description on one line, escaped for a table except within its code spans."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    pieces[::2] = [html.escape(piece, quote=False).replace("|", "&#124;") for piece in pieces[::2]]
    return "".join(pieces)
