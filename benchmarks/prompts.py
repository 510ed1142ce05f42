"""Which memory helps a model write SQL: python benchmarks/prompts.py DATA_FOLDER [--server URL]

The folder has one *.sqlite database and tasks.jsonl.gz, with a `problem` and its SQL `solution` on each line. The first
tasks are stored as solved. With no server, this reports how often the best precedent has the right SQL but for its
values. With an OpenAI-compatible server, the model answers each task, and its answer is stored with a verdict.
"""

import argparse
import json
import re
import sqlite3
import time
from pathlib import Path
from statistics import fmean
from urllib.request import ProxyHandler, Request, build_opener

from kinds.data import load

import caselore

SOLVED, SHOTS, QUERY_SECONDS = 300, 4, 2


def turn(role, content):
    return {"role": role, "content": content}


def nearest_turns(book, question):
    """The baseline: the nearest successes by plain search, as earlier turns."""
    matches = book.retrieve(question, k=50, track=False).matches
    cases = [match.case for match in matches if match.outcomes[0].success][:SHOTS]
    pairs = [(turn("user", case.problem), turn("assistant", case.solution)) for case in reversed(cases)]
    return [*(message for pair in pairs for message in pair), turn("user", question)]


MEMORIES = {
    "none": lambda book, question: [turn("user", question)],
    "nearest turns": nearest_turns,
    "brief": lambda book, question: [turn("user", f"{book.brief(question)}\n\n{question}")],
    "examples": lambda book, question: [*book.examples(question, k=SHOTS), turn("user", question)],
}


def pattern(sql):
    return re.sub(r"'[^']*'|\b\d+\b", "?", sql)


def has_right_pattern(messages, task):
    shown = [message["content"] for message in messages[-2:-1]] or re.findall("Done: (.*)", messages[-1]["content"])
    return bool(shown) and pattern(shown[0]) == pattern(task["solution"])


class Trial:
    """A model, and the database that judges its answers."""

    def __init__(self, server, path):
        self.server = server
        self.database = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)
        columns = "SELECT m.name, group_concat(c.name, ', ') FROM sqlite_master m, pragma_table_info(m.name) c"
        tables = self.database.execute(f"{columns} GROUP BY m.rowid")
        listing = "\n".join(f"{name}({names})" for name, names in tables)
        self.system = f"Answer with one SQLite query and nothing else. Tables:\n{listing}"

    def answer(self, messages):
        """The model's SQL, whose first word is given to it, and the prompt's tokens."""
        chat = [turn("system", self.system), *messages, turn("assistant", "select")]
        body = {"messages": chat, "temperature": 0, "max_tokens": 80, "stop": [";", "\n\n", "\nselect", "```"]}
        headers = {"Content-Type": "application/json"}
        request = Request(f"{self.server}/v1/chat/completions", json.dumps(body).encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            reply = json.load(response)
        words = reply["choices"][0]["message"]["content"].strip().removeprefix("select").split()
        return " ".join(["select", *words]), reply["usage"]["prompt_tokens"]

    def fault(self, sql, task):
        """What is wrong with an answer, or None."""
        deadline = time.process_time() + QUERY_SECONDS
        self.database.set_progress_handler(lambda: time.process_time() > deadline, 10_000)
        try:
            given, expected = (set(self.database.execute(query)) for query in (sql, task["solution"]))
        except sqlite3.Error as error:
            return str(error)
        return None if given == expected else "wrong rows"


def main(options):
    tasks = load(options.folder / "tasks.jsonl.gz")
    asked = tasks[SOLVED + options.skip :][: options.tasks]
    trial = options.server and Trial(options.server, next(options.folder.glob("*.sqlite")))
    for name, memory in MEMORIES.items():
        with caselore.open(":memory:") as lore:
            book, right, tokens = lore.casebook("sql"), [], []
            book.retain_many(task | {"outcomes": [{"success": True}]} for task in tasks[:SOLVED])
            for task in asked:
                messages = memory(book, task["problem"])
                if not trial:
                    right.append(has_right_pattern(messages, task))
                    continue
                sql, n_tokens = trial.answer(messages)
                note = trial.fault(sql, task)
                book.retain({"problem": task["problem"], "solution": sql}, [{"success": not note, "note": note}])
                right.append(not note)
                tokens.append(n_tokens)
        print(f"| {name} | {sum(right)} of {len(right)} |" + (f" {fmean(tokens):.0f} |" if tokens else ""), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--server", metavar="URL", help="a llama.cpp server, or another that continues a begun reply")
    parser.add_argument("--tasks", type=int, default=120, metavar="N", help="how many tasks to ask (120)")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="start this many tasks later")
    main(parser.parse_args())
