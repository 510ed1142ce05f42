import json
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

COMMAND = [sys.executable, "-m", "caselore", "mcp"]


class Caller:
    """The SDK's client, for tests that are not async."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def text(self, tool, /, *, fails=False, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        (content,) = result.content
        assert result.is_error == fails, content.text
        return content.text

    def error(self, tool, /, **arguments):
        return self.text(tool, fails=True, **arguments)

    def json(self, tool, /, **arguments):
        return json.loads(re.search(r"^<recorded>\n(.*)\n</recorded>$", self.text(tool, **arguments), re.M)[1])


@pytest.fixture
def connect():
    with start_blocking_portal() as portal, ExitStack() as stack:

        def connect(server, **options):
            client = Client(server, read_timeout_seconds=60, **options)
            return Caller(portal, stack.enter_context(portal.wrap_async_context_manager(client)))

        yield connect


@pytest.fixture
def spawn(location):
    """Starts `caselore mcp` with pipes for its three streams."""
    with ExitStack() as stack:

        def spawn(*arguments):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            command = [*COMMAND, "--db", location, *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, text=True, encoding="utf-8", **pipes))
            stack.callback(process.kill)
            return process

        yield spawn


@pytest.fixture(params=["stdio", "http"])
def launch(request, spawn, connect, location):
    """Connects to `caselore mcp` in another process."""

    def launch(*arguments):
        if request.param == "http":
            return connect(spawn("--http", "--port", 0, *arguments).stderr.readline().split()[-1])
        words = [*COMMAND[1:], "--db", location, *map(str, arguments)]
        return connect(StdioServerParameters(command=COMMAND[0], args=words), mode="legacy")

    return launch
