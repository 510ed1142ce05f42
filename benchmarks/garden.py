"""Time a garden's sync and search beside SQLite FTS5, in CPU time: python benchmarks/garden.py [ENTRIES]"""

import itertools
import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from baselines import fts5
from ruamel.yaml import YAML

import caselore
from caselore.cases import tokenize
from caselore.garden import Garden, notes

COMMON = ["the", "a", "is", "of", "to", "in", "when", "and", "not", "with"]
SYLLABLES = [consonant + vowel for consonant in "bcdfgklmnprstv" for vowel in "aeiou"]
ROUNDS = 7
ENTRY = """---
id: {id}
title: "{title}"
type: gotcha
domain: {domain}
stack: "Quarkus, JDK"
tags: [{tags}]
score: {score}
verified: true
verified_on: "quarkus: 3.{score}.1"
staleness_threshold: 365
submitted: {year}-03-{score:02}
---

## Symptom

{0}

## Root cause

{1}

{2}

## Fix

{3}

```java
{code}
```
"""


class Prose:
    """Made-up words with Zipf's frequencies, a third of them common English ones, and some identifiers."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.words = ["".join(self.random.choices(SYLLABLES, k=self.random.randint(2, 4))) for _ in range(20_000)]
        self.odds = list(itertools.accumulate(1 / (rank + 10) for rank in range(len(self.words))))

    def telling(self, count):
        return self.random.choices(self.words, cum_weights=self.odds, k=count)

    def sentence(self, count):
        return " ".join(self.random.choice(COMMON) if self.random.random() < 1 / 3 else w for w in self.telling(count))

    def paragraph(self):
        return " ".join(f"{self.sentence(self.random.randint(10, 20)).capitalize()}." for _ in range(7))

    def code(self):
        return "@{}{} {}.{}.{} = {}_{}();".format(*map(str.title, self.telling(2)), *self.telling(5))


def generate(folder, size):
    """Write the notes, and give questions that quote a few words of one, with that note's id."""
    prose, questions = Prose(0), []
    for number in range(size):
        entry_id, domain, texts = f"GE-{number:05}", f"domain{number % 12}", [prose.paragraph() for _ in range(4)]
        front = {"id": entry_id, "title": prose.sentence(9), "domain": domain, "tags": ", ".join(prose.telling(4))}
        code = "\n".join(prose.code() for _ in range(3))
        (folder / domain).mkdir(parents=True, exist_ok=True)
        text = ENTRY.format(*texts, **front, code=code, score=8 + number % 8, year=2024 + number % 3)
        (folder / domain / f"{entry_id}.md").write_text(text, encoding="utf-8")
        questions.append(
            (" ".join(prose.random.choice(texts).split()[20 : 20 + prose.random.randint(3, 12)]), entry_id)
        )
    return prose.random.sample(questions, min(size, 200))


def timed(call, *arguments):
    start = time.process_time()
    return call(*arguments), time.process_time() - start


def with_our_reader(content):
    note = notes.read(content)
    return note.front_matter, note.body


def with_ruamel(content, yaml=YAML(typ="safe")):  # noqa: B008
    _, front, body = content.decode().split("---\n", 2)
    return yaml.load(front), body


def one_round(folder, questions):
    # A first sync in a new process has no word remembered.
    tokenize.clear_caches()
    with tempfile.TemporaryDirectory() as scratch, caselore.open(f"{scratch}/lore.db") as lore:
        peer, load = timed(fts5.load, folder, f"{scratch}/fts.db", with_our_reader)
        garden = Garden(folder, lore)
        figures = {"load": load, "sync": timed(garden.sync)[1], "index": timed(garden.search, "first")[1]}
        figures["again"] = timed(Garden(folder, lore).sync)[1]
        with closing(peer):
            theirs = [timed(fts5.search, peer, text, 16) for text, _ in questions]
        ours = [timed(garden.search, text) for text, _ in questions]
    wanted = [entry_id for _, entry_id in questions]
    return figures | {
        "their search": median(seconds for _, seconds in theirs),
        "our search": median(seconds for _, seconds in ours),
        "their hits": sum(key in [row[0] for row in rows] for (rows, _), key in zip(theirs, wanted, strict=True)),
        "our hits": sum(
            key in [m.case.id for m in found.matches] for (found, _), key in zip(ours, wanted, strict=True)
        ),
    }


def main(size):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "garden")
        questions = generate(folder, size)
        mean = sum(path.stat().st_size for path in folder.rglob("*.md")) / size
        peer, usual = timed(fts5.load, folder, f"{scratch}/fts.db", with_ruamel)
        peer.close()
        rounds = [one_round(folder, questions) for _ in range(ROUNDS)]
    got = {name: median(each[name] for each in rounds) for name in rounds[0]}
    ready = got["sync"] + got["index"]
    rows = [
        ("FTS5: parse with ruamel.yaml, and load", usual, ""),
        ("FTS5: parse with caselore's reader, and load", got["load"], ""),
        ("First sync", got["sync"], f"{got['sync'] / usual:.2f} and {got['sync'] / got['load']:.2f} times those"),
        (
            "The same and a first search, which builds the index",
            ready,
            f"{ready / usual:.2f} and {ready / got['load']:.2f} times those",
        ),
        ("Unchanged re-sync", got["again"], f"{got['again'] / got['sync']:.3f} of the first sync"),
        ("FTS5: top 16 with snippets", got["their search"], ""),
        (
            "`search`: top 16 with passages",
            got["our search"],
            f"{got['our search'] / got['their search']:.2f} times FTS5",
        ),
    ]
    print(f"| {size:,} entries of {mean / 1000:.1f} kB | CPU time | Ratio |\n|---|---|---|")
    for name, seconds, ratio in rows:
        print(f"| {name} | {seconds * 1e3:,.1f} ms | {ratio} |")
    print(f"\nQuoted entries found, of {len(questions)}: FTS5 {got['their hits']}, caselore {got['our hits']}.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3_000)
