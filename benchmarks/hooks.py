"""What each hook costs, in CPU time, beside a cold `caselore retrieve` on the same casebook.

python benchmarks/hooks.py [CASES]
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from statistics import median

import caselore

REPEATS = 5
WORDS = [f"{verb}{noun}" for verb in ("load", "parse", "build", "sync") for noun in range(200)]


def run_record(rng: random.Random) -> dict[str, object]:
    tool = rng.choice(WORDS)
    failed = {"action": "Bash", "params": {"command": f"npm {tool}"}, "error": f"This package uses pnpm for {tool}"}
    fixed = {"action": "Bash", "params": {"command": f"pnpm {tool}"}, "success": True}
    problem = " ".join(rng.sample(WORDS, 8))
    return {"problem": problem, "solution": "Done", "plan": [failed, fixed], "meta": {"project": "shop"}}


def cpu_seconds(words: list[str], payload: dict[str, object], home: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "caselore", *words, "--db", f"{home}/lore.db"]
    done = subprocess.run(command, input=json.dumps(payload), text=True, capture_output=True, env={"HOME": home})
    if done.returncode or (words[0] == "hook" and done.stderr):
        raise SystemExit(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(count: int) -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as home:
        records = [run_record(rng) for _ in range(count)]
        with caselore.open(os.path.join(home, "lore.db")) as lore:
            lore.casebook("runs").retain_many(records)
        call = {"tool_name": "Bash", "tool_input": {"command": "npm test"}}
        seconds: dict[str, list[float]] = {}
        # The first round builds the index, and is left out.
        for number, record in enumerate(records[: REPEATS + 1]):
            events = {
                "UserPromptSubmit": {"prompt": record["problem"]},
                "PostToolUseFailure": call | {"error": "This package uses pnpm for load1"},
                "PostToolUse": call | {"tool_response": {"stdout": "ok"}},
                "Stop": {"last_assistant_message": "Done"},
            }
            seconds.setdefault("retrieve", []).append(cpu_seconds(["retrieve", str(record["problem"])], {}, home))
            for name, fields in events.items():
                payload = {"hook_event_name": name, "session_id": str(number), **fields}
                seconds.setdefault(name, []).append(cpu_seconds(["hook", "--project", "shop"], payload, home))
    for name, values in seconds.items():
        cost = median(values[1:])
        print(f"{name}: {cost * 1000:.0f} ms, {cost / median(seconds['retrieve'][1:]):.2f} times a cold retrieve")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
