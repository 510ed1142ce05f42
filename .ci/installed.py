"""Check that the caselore installed beside this interpreter serves MCP and the console, from the current folder."""

import asyncio
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from mcp import Client, StdioServerParameters

CASELORE = str(Path(sys.executable).with_name("caselore"))
DATABASE = ["--db", "installed.db"]


async def recall():
    async with Client(StdioServerParameters(command=CASELORE, args=["mcp", *DATABASE])) as client:
        reply = await client.call_tool("recall", {"problem": "Dripping pipe"})
    assert "Dripping pipe under the bathroom sink" in reply.content[0].text, reply


def fetch(url):
    deadline = time.monotonic() + 30
    while True:
        try:
            with build_opener(ProxyHandler({})).open(url) as reply:
                return reply.read().decode()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def browse():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([CASELORE, "serve", *DATABASE, "--quiet", "--port", str(port)]) as server:
        try:
            page = fetch(f"http://127.0.0.1:{port}/console")
            assert "jobs" in page
            (styles,) = re.findall(r'href="([^"]+\.css[^"]*)"', page)
            assert "{" in fetch(f"http://127.0.0.1:{port}{styles}")
            assert "retrieve" in fetch(f"http://127.0.0.1:{port}/docs")
        finally:
            server.terminate()


subprocess.run([CASELORE, "import", "examples/jobs.csv", "--book", "jobs", *DATABASE], check=True, capture_output=True)
asyncio.run(recall())
browse()
