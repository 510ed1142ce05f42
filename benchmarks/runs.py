"""How well past runs foresee errors and next steps: python benchmarks/runs.py DATA_FOLDER...

A runs-* folder has runs.jsonl.gz: chat logs with an `id`, a `task` and a `reward`. A plans-* folder is as for
decisions.py. Each run is judged by the runs of other tasks, and each plan of the first fold by the other folds.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

from kinds.data import by_fold, load

import caselore
import caselore.files
from caselore.cases.failures import signature

BRIEF_CHARS = 2000
# The baseline shows as many whole runs as a brief does.
NEAREST_RUNS = 6


def errors(folder, book):
    book.retain_many(caselore.files.read(folder / "runs.jsonl.gz", id="id", success="reward", meta=["task"]))
    rows = []
    for entry in book.scan():
        scope = {"where": {"meta.task": {"ne": entry.case.meta["task"]}}, "track": False}
        brief = book.brief(entry.case.problem, max_chars=BRIEF_CHARS, **scope)
        briefed = {signature(line.partition(": ")[2]) for line in brief.splitlines() if line.startswith("- ")}
        nearest = book.retrieve(entry.case.problem, k=NEAREST_RUNS, **scope).matches
        nearby = {signature(step.error) for match in nearest for step in match.case.plan if step.error}
        commonest = {signature(lesson.error) for lesson in book.lessons(k=max(len(briefed), 1), **scope)}
        for step in entry.case.plan:
            if step.error:
                kind, found = signature(step.error), book.lessons(action=step.action, error=step.error, k=1, **scope)
                is_fixed = any(lesson.fix and signature(lesson.error) == kind for lesson in found)
                rows.append((kind in nearby, kind in commonest, kind in briefed, is_fixed))
    names = ("in the nearest runs", "among as many of the commonest", "in the brief", "found with a fix")
    return {f"errors {name}": fmean(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def next_steps(folder, book):
    train, test = next(by_fold(load(folder / "cases.jsonl.gz")))
    book.retain_many(train)
    followers = defaultdict(Counter)
    for case in train:
        for done, following in beginnings(case):
            followers[done[-1]][following] += 1
    ours, baseline = [], []
    for case in test:
        for done, following in beginnings(case):
            plan = book.adapt(case.get("problem"), case.get("features"), done=done, track=False)
            ours.append(plan.next[0].action == following)
            baseline.append([action for action, _ in followers[done[-1]].most_common(1)] == [following])
    return {"next step, commonest after the last": fmean(baseline), "next step": fmean(ours)}


def beginnings(case):
    """Each beginning of a plan, with the action that followed it, or None at the end."""
    actions = [step["action"] for step in case["plan"]]
    return [(actions[:length], following) for length, following in enumerate([*actions[1:], None], 1)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DATA_FOLDER")
    for folder in parser.parse_args().folders:
        measure = errors if folder.resolve().name.startswith("runs-") else next_steps
        with caselore.open(":memory:") as lore:
            for figure, value in measure(folder, lore.casebook("measured")).items():
                print(f"| {folder.resolve().name} | {figure} | {value:.3f} |", flush=True)
