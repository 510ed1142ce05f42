"""Runs a real client on two tasks against a scripted model, and prints what the model was sent, as JSON.

    unshare --net --pid --fork --mount-proc python scripted_session.py CLIENT PROGRAM FOLDER

It makes a home in FOLDER, and refuses to run where there is any network but loopback.
"""

import fcntl
import json
import os
import pty
import re
import select
import socket
import struct
import subprocess
import sys
import termios
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TASKS = ["Run the unit tests of the billing service", "Run the billing tests again"]
COMMANDS = ["./npm test", "./pnpm test"]
PROGRAMS = {"npm": "echo This repository is set up for another package manager >&2; exit 1", "pnpm": "echo 12 passed"}
requests = []


class Model(BaseHTTPRequestHandler):
    """In each task it runs the failing command, then the working one, and then answers."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        turn = len(requests) % 3
        requests.append(body)
        if "input" in body:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "They pass"}]}
            if turn < 2:
                arguments = json.dumps({"cmd": COMMANDS[turn]})
                item = {"type": "function_call", "call_id": f"c{turn}", "name": "exec_command", "arguments": arguments}
            events = [
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": {"id": "r"}},
            ]
        else:
            part = {"text": "They pass"}
            if turn < 2:
                part = {"functionCall": {"name": "run_shell_command", "args": {"command": COMMANDS[turn]}}}
            events = [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

    def log_message(self, *details):
        pass


def approve_in_codex(program, project, environment):
    """Start Codex, and answer its questions about the folder and the new hooks as their owner would."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    codex = subprocess.Popen(
        [program], cwd=project, env=environment | {"TERM": "xterm"}, start_new_session=True, **terminal
    )
    config, deadline, screen = Path(environment["HOME"], ".codex/config.toml"), time.monotonic() + 90, b""
    questions = [(b"Trustandcontinue", ["\r"]), (b"Trustallandcontinue", ["2", "\r"])]
    while "trusted_hash" not in config.read_text() and time.monotonic() < deadline:
        if select.select([ours], [], [], 0.2)[0]:
            screen += (data := os.read(ours, 65536))
            if b"\x1b[6n" in data:
                os.write(ours, b"\x1b[1;1R")
        if questions and questions[0][0] in re.sub(rb"\x1b\[[0-9;?]*[a-zA-Z]|\s", b"", screen):
            for key in questions.pop(0)[1]:
                time.sleep(2)
                os.write(ours, key.encode())
    os.killpg(codex.pid, 15)
    codex.wait()


def main(client, program, folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this in a network namespace of its own."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, home, project = f"http://127.0.0.1:{server.server_port}", Path(folder, "home"), Path(folder, "shop")
    (settings := home / f".{client}").mkdir(parents=True, exist_ok=True)
    subprocess.run(["git", "init", "-q", project], check=True)
    for name, script in PROGRAMS.items():
        (project / name).write_text(f"#!/bin/sh\n{script}\n")
        (project / name).chmod(0o755)

    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    if client == "codex":
        provider = f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{url}/v1"\nwire_api = "responses"\n'
        (settings / "config.toml").write_text(f'model = "scripted"\nmodel_provider = "scripted"\n{provider}')
        # Otherwise a short task can be over before the server has started.
        (project / ".codex").mkdir()
        (project / ".codex/config.toml").write_text(
            "[mcp_servers.caselore]\nrequired = true\nstartup_timeout_sec = 60\n"
        )
        scope, words = [], ["exec"]
    else:
        own = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "tools": {"allowed": ["run_shell_command"]}}
        # With nobody to ask, it offers the model only the tools that its owner has allowed.
        own["mcp"] = {"allowed": ["caselore"]}
        (settings / "settings.json").write_text(json.dumps(own | {"privacy": {"usageStatisticsEnabled": False}}))
        (settings / "trustedFolders.json").write_text(json.dumps({str(project): "TRUST_FOLDER"}))
        # The client wants some text as its key. Only the scripted model ever sees it.
        environment |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "none"}
        scope, words = ["--user"], ["--model", "scripted", "--prompt"]

    options = {
        "cwd": project,
        "env": environment,
        "stdin": subprocess.DEVNULL,
        "stdout": sys.stderr,
        "check": True,
        "timeout": 120,
    }
    subprocess.run([sys.executable, "-m", "caselore", "setup", client, *scope], **options)
    if client == "codex":
        approve_in_codex(program, project, environment)
    for task in TASKS:
        subprocess.run([program, *words, task], **options)
    print(json.dumps(requests))


if __name__ == "__main__":
    main(*sys.argv[1:])
