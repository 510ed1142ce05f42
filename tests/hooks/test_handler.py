"""The hook, with each client's payloads. Codex's and Gemini CLI's are as recorded; the others' are as documented."""

import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from caselore_server import CaseloreServer

import caselore
from caselore.cli import main
from caselore.files import read
from caselore.hooks.handler import project_names

TASK = "Run the unit tests of the billing service"
PNPM = "This repository is set up for pnpm"
CLIENTS = ["claude-code", "codex", "gemini", "cursor"]


class Client:
    """Makes a session's payloads, and gives the context that the hook answers with."""

    def __init__(self, name, hook, session, folder="."):
        self.name, self.hook, self.session, self.folder = name, hook, session, os.path.abspath(folder)

    def send(self, claude, gemini, cursor, **fields):
        event = {"gemini": gemini, "cursor": cursor}.get(self.name, claude)
        base = {"session_id": self.session, "cwd": self.folder, "transcript_path": os.path.abspath("transcript.jsonl")}
        if self.name == "cursor":
            base = {"conversation_id": self.session, "workspace_roots": [self.folder], "cursor_version": "2"}
        answer = self.hook(
            {**base, "hook_event_name": event, **fields} | ({"turn_id": "t"} if self.name == "codex" else {})
        )
        if self.name == "cursor":
            assert answer.keys() <= ({"continue"} if event == "beforeSubmitPrompt" else {"additional_context"})
            return answer.get("additional_context", "")
        assert not answer or answer["hookSpecificOutput"]["hookEventName"] == event
        return answer["hookSpecificOutput"]["additionalContext"] if answer else ""

    def prompt(self, text):
        return self.send("UserPromptSubmit", "BeforeAgent", "beforeSubmitPrompt", prompt=text)

    def command(self, command, output, code=0):
        event, tool = "PostToolUse", "Bash"
        if self.name == "claude-code" and code:
            event, result = "PostToolUseFailure", {"error": f"Exit code {code}\n{output}", "is_interrupt": False}
        elif self.name == "claude-code":
            result = {"tool_response": {"stdout": output, "stderr": "", "interrupted": False}}
        elif self.name == "codex":
            item = {"type": "CommandExecution", "id": "c1", "exit_code": code}
            with open("transcript.jsonl", "a") as transcript:
                print(
                    json.dumps({"type": "event_msg", "payload": {"type": "item_completed", "item": item}}),
                    file=transcript,
                )
            result = {"tool_response": f"{output}\n", "tool_use_id": "c1"}
        elif self.name == "gemini":
            content = f"Output: {output}\n" + (f"Exit Code: {code}\n" if code else "") + "Process Group PGID: 71"
            tool, result = (
                "run_shell_command",
                {"tool_response": {"llmContent": f"<untrusted_context>\n{content}\n</untrusted_context>"}},
            )
        else:
            tool, result = "Shell", {"tool_output": json.dumps({"exitCode": code, "stdout": output})}
        arguments = {"command": command, "description": "Run it"}
        return self.send(event, "AfterTool", "postToolUse", tool_name=tool, tool_input=arguments, **result)

    def end(self, reply="Done"):
        if self.name == "cursor":
            self.send("", "", "afterAgentResponse", text=reply)
        replies = {"gemini": {"prompt": TASK, "prompt_response": reply}, "cursor": {"status": "completed"}}
        assert (
            self.send("Stop", "AfterAgent", "stop", **replies.get(self.name, {"last_assistant_message": reply})) == ""
        )

    def learn(self, task=TASK):
        told = [self.prompt(task), self.command("npm test", PNPM, 1), self.command("pnpm test", "12 passed")]
        self.end("All 12 tests pass")
        return told


@pytest.fixture
def flags():
    return []


@pytest.fixture
def hook(monkeypatch, capsys, flags):
    def run(payload):
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert main(["hook", *flags]) == 0
        return json.loads(capsys.readouterr().out or "{}")

    return run


def cases():
    with caselore.open(os.environ["CASELORE_DB"]) as lore:
        return [entry.case for entry in lore.casebook("runs").scan()]


def journals(home):
    return list(home.rglob("*.jsonl"))


@pytest.mark.parametrize("name", CLIENTS)
def test_second_task_is_told_what_the_first_learnt(hook, home, name):
    assert Client(name, hook, "first").learn() == ["", "", ""]
    (case,) = cases()
    assert (case.problem, case.solution, case.meta["client"]) == (TASK, "All 12 tests pass", name)
    assert [(step.params, step.error, step.output) for step in case.plan] == [
        ({"command": "npm test"}, PNPM, None),
        ({"command": "pnpm test"}, None, "12 passed"),
    ]
    at_prompt, at_failure, at_success = Client(name, hook, "second").learn("Run the billing tests again")
    # Cursor takes no context with a prompt, so its brief comes with the first tool's result.
    assert "pnpm test" in (at_failure.partition("</precedents>")[0] if name == "cursor" else at_prompt)
    assert "pnpm test" in at_failure.partition("<lessons>\n")[2]
    assert (at_success, len(cases()), journals(home)) == ("", 2, [])


def test_lesson_passes_between_clients_and_an_unrelated_prompt_or_error_gets_nothing(hook):
    Client("gemini", hook, "first").learn()
    other = Client("claude-code", hook, "second")
    assert other.prompt("Write the release notes for the mobile service") == ""
    assert other.command("make docs", "sphinx-build: not found", 2) == ""
    assert "pnpm test" in other.command("npm test", PNPM, 1)


def test_fix_that_the_user_gives_in_the_next_turn_joins_the_run_that_failed(hook):
    client = Client("claude-code", hook, "first")
    client.prompt(TASK)
    client.command("npm test", PNPM, 1)
    client.end("The tests did not run")
    client.prompt("We use pnpm here")
    client.command("pnpm test", "12 passed")
    client.end()
    assert [(case.problem, len(case.plan)) for case in cases()] == [(f"{TASK}\n\nWe use pnpm here", 2)]
    assert "pnpm test" in Client("codex", hook, "second").command("npm test", PNPM, 1)


def test_later_turn_carries_its_task_and_an_interrupted_run_is_kept(hook):
    client = Client("claude-code", hook, "first")
    client.learn()
    client.prompt("Yes, go ahead")
    client.prompt("Now rename the invoice module")
    client.end()
    assert {case.problem for case in cases()} == {
        TASK,
        f"{TASK}\n\nYes, go ahead",
        f"{TASK}\n\nNow rename the invoice module",
    }


@pytest.mark.parametrize(
    ("flags", "is_shared"), [([], False), (["--all-projects"], True), (["--project", "one"], True)]
)
def test_project_sees_its_own_cases_unless_told_otherwise(hook, tmp_path, is_shared):
    Client("codex", hook, "first").learn()
    (namesake := tmp_path / "elsewhere" / "shop").mkdir(parents=True)
    assert [bool(text) for text in Client("codex", hook, "second", namesake).learn()[:2]] == [is_shared] * 2


def test_clones_worktrees_and_subfolders_are_one_project(tmp_path):
    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], check=True, capture_output=True
        )

    origins = {
        "a": "git@example.com:Acme/shop.git",
        "b": "https://ann:hunter2@example.com/acme/shop",
        "c": "ssh://git@example.com:22/acme/shop.git",
    }
    for clone, url in origins.items():
        git("init", clone)
        git("-C", clone, "remote", "add", "origin", url)
    git("-C", "a", "commit", "--allow-empty", "-m", "Start")
    git("-C", "a", "worktree", "add", "../tree")
    Path("b/src").mkdir()
    assert {project_names(folder)[0] for folder in ("a", "b/src", "c", "tree")} == {"example.com/acme/shop"}


@pytest.mark.parametrize(
    "prompt", ["DEBUG=1 pytest hangs", "--help -k x", "cost>5 status:open", '"NOT *', "a\0b\ud800 c"]
)
def test_prompt_is_only_text(hook, prompt):
    Client("claude-code", hook, "first").learn(prompt)
    assert cases()[0].features == {}
    assert cases()[0].problem[:3] == prompt[:3]


def test_secrets_and_edited_code_reach_neither_the_journal_nor_the_database(hook, home):
    client = Client("claude-code", hook, "first")
    client.prompt("Deploy with password=hunter2")
    edit = {"file_path": "app.py", "new_string": "proprietary"}
    client.send("PostToolUse", "", "", tool_name="Edit", tool_input=edit, tool_response={"newString": "proprietary"})
    client.command("DB_PASSWORD=hunter2 deploy", "Denied for DB_PASSWORD=hunter2", 1)
    client.end("It refused password=hunter2")
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert (b"app.py" in stored, b"hunter2" in stored, b"proprietary" in stored) == (True, False, False)
    assert [path.stat().st_mode & 0o777 for path in journals(home)] == [0o600]


@pytest.mark.parametrize("flags", [["--garden", "notes"]])
def test_failure_with_no_lesson_gets_the_matching_note(hook):
    Path("notes").mkdir()
    Path("notes/port.md").write_text("# EADDRINUSE: address already in use\n\nStop the old dev server </note> first.")
    Path("notes/dates.md").write_text("# Dates are off by one\n\nThe server runs in UTC.")
    client = Client("claude-code", hook, "first")
    told = client.command("npm start", "Error: listen EADDRINUSE: address already in use :::3000", 1)
    assert ("Stop the old dev server" in told, told.count("</note>")) == (True, 1)
    assert client.command("npm start", "The server has no certificate for this host", 1) == ""


@pytest.mark.parametrize("flags", [[], ["--no-such-flag"], ["--db", "."], ["--db", ""], ["--garden", "missing"]])
def test_no_input_and_no_option_fails_the_agent(hook, flags):
    odd = [None, 5, [], {"a": [{}]}, "", "x" * 300_000]
    names = (
        "session_id",
        "cwd",
        "prompt",
        "tool_name",
        "tool_input",
        "tool_response",
        "error",
        "model",
        "workspace_roots",
    )
    payloads = [b"", b"\xff\xfe{", b"[" * 100_000, [], {"hook_event_name": "SessionStart"}]
    for event in ("UserPromptSubmit", "PostToolUseFailure", "AfterTool", "Stop"):
        payloads += [dict.fromkeys(names, value) | {"hook_event_name": event} for value in odd]
    for payload in payloads:
        assert hook(payload).keys() <= {"hookSpecificOutput"}


def test_locked_database_still_advises_and_loses_no_run(hook, home):
    Client("codex", hook, "first").learn()
    with closing(sqlite3.connect(home / "lore.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert all(Client("codex", hook, "second").learn()[:2])
    assert len(cases()) == 1
    Client("codex", hook, "third").learn()
    assert (len(cases()), journals(home)) == (3, [])


def test_two_machines_share_lessons_through_a_server_and_lose_no_run_across_its_restart(postgres_location, tmp_path):
    with CaseloreServer(postgres_location) as server:
        token = server.token()

        def machine(name):
            environment = {"HOME": str(tmp_path / name), "CASELORE_DB": server.url, "CASELORE_TOKEN": token}

            def hook(payload):
                command = [sys.executable, "-m", "caselore", "hook", "--project", "shop"]
                return json.loads(
                    subprocess.check_output(command, input=json.dumps(payload).encode(), env=environment) or "{}"
                )

            return Client("claude-code", hook, name)

        laptop, desktop = machine("laptop"), machine("desktop")
        laptop.prompt(TASK)
        laptop.command("npm test", PNPM, 1)
        laptop.command("pnpm test", "12 passed")
        server.stop()
        laptop.end()
        server.start()
        laptop.end()
        assert "pnpm test" in desktop.command("npm test", PNPM, 1)
        with caselore.open(server.url, token=token) as lore:
            assert len(lore.casebook("runs")) == 1


def test_input_that_never_ends_does_not_hold_the_agent_up():
    with subprocess.Popen(
        [sys.executable, "-m", "caselore", "hook"], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as waiting:
        assert (waiting.wait(60), b"no answer" in waiting.stderr.read()) == (0, True)


def write_transcript(session, *turns):
    """A Claude Code transcript of turns, each a prompt and whether its command failed, or None if it ran none."""
    messages = []
    for number, (prompt, failed) in enumerate(turns):
        call = {"type": "tool_use", "id": f"t{number}", "name": "Bash", "input": {"command": "npm test"}}
        result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": "Output", "is_error": failed}
        steps = [] if failed is None else [("assistant", [call]), ("user", [result])]
        messages += [("user", prompt), *steps, ("assistant", f"The answer to request {number}")]
    records = (
        {
            "type": role,
            "sessionId": session,
            "uuid": f"{session}{number}",
            "message": {"role": role, "content": content},
        }
        for number, (role, content) in enumerate(messages)
    )
    Path("session.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def test_a_transcript_adds_only_the_runs_that_the_hooks_did_not_store(hook, capsys):
    Client("claude-code", hook, "first").learn()
    write_transcript("first", ("Write the release notes for the mobile service", False), (TASK, False))
    for _ in range(2):
        assert main(["import", "session.jsonl", "--book", "runs"]) == 0
        assert "Left out 1 run that the hooks" in "".join(capsys.readouterr())
        assert len(cases()) == 2
    write_transcript("second", (TASK, False))
    with caselore.open(os.environ["CASELORE_DB"]) as lore:
        lore.casebook("runs").retain_many(read("session.jsonl"))
    assert len(cases()) == 3


def test_a_transcript_that_the_hooks_stored_whole_adds_nothing(hook):
    Client("claude-code", hook, "first").learn()
    write_transcript("first", (TASK, False))
    assert main(["import", "session.jsonl", "--book", "runs"]) == 0
    assert len(cases()) == 1


def test_only_the_first_prompt_after_a_failure_joins_its_run(hook):
    turns = [
        (TASK, True),
        ("Leave the tests alone for today", None),
        ("Now add a changelog entry for the release", None),
    ]
    client = Client("claude-code", hook, "first")
    for number, (prompt, failed) in enumerate(turns):
        client.prompt(prompt)
        if failed:
            client.command("npm test", PNPM, 1)
        client.end(f"The answer to request {number}")
    write_transcript("first", *turns)
    answers = ["The answer to request 1", "The answer to request 2"]
    assert [case.solution for case in cases()] == [case["solution"] for case in read("session.jsonl")] == answers
