"""Score `suggest` and `questions`, as a markdown table: python benchmarks/answers.py DATA_FOLDER... [--embeddings]

A folder's name starts with its kind: answers-, diagnoses- or stream-. docs/benchmarks.md describes the figures.
"""

import argparse
from collections import Counter
from pathlib import Path
from statistics import fmean

from baselines.five_neighbours import FiveNeighbours
from decisions import cell, kind, row
from kinds.data import by_fold, load

import caselore

PRECISION, STREAM, QUESTIONS = 0.95, 6000, 5


def live(cases, schema, answer):
    """From empty, reuse what `answer` gives unchecked, and else pay for the truth and keep it. Each reuse's verdict."""
    book, verdicts = caselore.open(":memory:").casebook("live", schema), []
    for case in cases:
        if (value := answer(book, case["problem"])) is None:
            book.retain({"problem": case["problem"], "solution": case["solution"]}, [{"success": True}])
        else:
            verdicts.append(value == case["solution"])
    return verdicts


def nearest(book, problem, min_similarity=0.0):
    matches = book.retrieve(problem, k=1, min_similarity=min_similarity, track=False).matches
    return matches[0].case.solution if matches else None


def reuse(cases, schema):
    """The baseline is a semantic cache, which reuses the nearest case's answer above a similarity of 0.9."""
    columns = [
        live(cases, schema, lambda book, problem: nearest(book, problem, 0.9)),
        live(cases, schema, lambda book, problem: book.suggest(problem, precision=PRECISION, track=False).value),
    ]
    return {
        "requests answered from memory": [len(verdicts) / len(cases) for verdicts in columns],
        "right, of those": [fmean(verdicts) if verdicts else None for verdicts in columns],
        "wrong reuses, of all requests": [verdicts.count(False) / len(cases) for verdicts in columns],
    }


def answers(folder, schema):
    cases = load(folder / "cases.jsonl.gz")
    book = caselore.open(":memory:").casebook("split", schema)
    book.retain_many(case for case in cases if case["meta"]["split"] == "train")
    test = [case for case in cases if case["meta"]["split"] == "test"]
    accuracy = [
        fmean(nearest(book, case["problem"]) == case["solution"] for case in test),
        fmean(book.suggest(case["problem"], track=False).value == case["solution"] for case in test),
    ]
    return {"accuracy": accuracy} | reuse(cases[:STREAM], schema)


def stream(folder, schema):
    return reuse(load(folder / "tasks.jsonl.gz"), schema)


def after_questions(book, case):
    known = {}
    for _ in range(QUESTIONS):
        unknown = [name for name, value in known.items() if value is None]
        for question in book.questions(features=known, skip=unknown, k=1, track=False):
            known[question.feature] = case["features"].get(question.feature)
    return book.suggest(features=known, track=False).value


def diagnose(table):
    """For each held-out case: the baseline's verdict and squared error, then caselore's, and that after questions."""
    for train, test in by_fold(table):
        book, baseline = caselore.open(":memory:").casebook("fold", caselore.Schema.infer(train)), FiveNeighbours(train)
        book.retain_many(train)
        known = book.schema.features
        for case in test:
            features = {name: value for name, value in case["features"].items() if name in known}
            neighbours = baseline.nearest({"problem": None, "features": features})
            [(voted, votes)] = Counter(neighbour["solution"] for neighbour in neighbours).most_common(1)
            suggestion = book.suggest(features=features, track=False)
            theirs, ours = voted == case["solution"], suggestion.value == case["solution"]
            errors = (votes / len(neighbours) - theirs) ** 2, (suggestion.probability - ours) ** 2
            yield theirs, ours, *errors, after_questions(book, case) == case["solution"]


def diagnoses(folder, schema):
    tables = [list(map(fmean, zip(*diagnose(load(path)), strict=True))) for path in sorted(folder.glob("*.jsonl.gz"))]
    means = list(map(fmean, zip(*tables, strict=True)))
    return {"accuracy": means[:2], "Brier score": means[2:4], "accuracy after five questions": [None, means[4]]}


KINDS = {"answers": answers, "stream": stream, "diagnoses": diagnoses}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--embeddings", action="store_true", help="compare texts by the default embedder too")
    options = parser.parse_args()
    if unknown := [folder for folder in options.folders if kind(folder) not in KINDS]:
        parser.error(f"{unknown[0]}: a folder's name must start with one of {', '.join(f'{k}-' for k in KINDS)}")
    schema = caselore.Schema({}, problem=caselore.Text(embedder="default" if options.embeddings else None))
    row("Set", "Figure", "Baseline", "caselore")
    row(*["---"] * 4)
    for folder in options.folders:
        for figure, values in KINDS[kind(folder)](folder, schema).items():
            row(folder.resolve().name, figure, *map(cell, values))
