"""The command that rebuilds the table of decisions, run on tiny made-up folders."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "decisions.py"


def folder(path, rest):
    """60 cases in two folds. Two in three are of kind "a", and the kind decides everything."""
    path.mkdir()
    with gzip.open(path / "cases.jsonl.gz", "wt") as file:
        for n, kind in enumerate("aab" * 20):
            case = {"id": f"c{n}", "problem": f"work {kind}", "features": {"kind": kind}, "meta": {"fold": n % 2}}
            print(json.dumps(case | rest(kind)), file=file)
    return path


def run(*arguments, script=SCRIPT):
    return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)


def test_the_table_has_each_figure_for_baselines_and_caselore(tmp_path):
    routing = folder(
        tmp_path / "routing-tiny",
        lambda kind: {"outcomes": [{"agent": each, "success": each == kind, "results": {"cost": 1}} for each in "ab"]},
    )
    (routing / "routing.json").write_text('{"costs": {"cost": 0.1}}')
    prices = folder(
        tmp_path / "cases-tiny", lambda kind: {"outcomes": [{"results": {"price": {"a": 1, "b": 9}[kind]}}]}
    )
    plans = folder(tmp_path / "plans-tiny", lambda kind: {"plan": [{"action": "open"}, {"action": kind}]})

    done = run(routing, prices, plans, "--draws", "2")
    assert done.returncode == 0, done.stderr
    header, _, *rows = [line.strip("| ").split(" | ") for line in done.stdout.splitlines()]
    assert header == ["Set", "Figure", "Naive baseline", "Five neighbours", "caselore, defaults", "caselore, tuned"]
    assert [name for name, *_ in rows] == ["routing-tiny"] * 4 + ["cases-tiny"] * 2 + ["plans-tiny"]
    table = {figure: [float(value.partition(" ± ")[0]) for value in values] for _, figure, *values in rows}
    assert [figure for _, figure, *values in rows if all(" ± " in value for value in values)] == [
        "utility, one agent a case",
        "Brier score, one agent a case",
    ]
    assert table["utility, every agent a case"] == [0.567, 0.9, 0.9, 0.9]
    assert table["Brier score, every agent a case"][:2] == [0.222, 0]
    assert table["median log error"] == pytest.approx([0] * 4, abs=0.05)
    assert table["plan likeness"] == [0.833, 1, 1, 1]


def test_a_folder_of_no_known_kind_is_refused(tmp_path):
    done = run(folder(tmp_path / "tiny", lambda kind: {}))
    assert done.returncode == 2
    assert "must start with one of routing-" in done.stderr


def test_the_text_table_scores_caselore_beside_bm25s(tmp_path):
    pytest.importorskip("bm25s")
    texts = folder(tmp_path / "text-tiny", lambda kind: {"features": {}})
    with gzip.open(texts / "cases.jsonl.gz", "at") as file:
        print('{"id": "leak", "problem": "pipe leak"}\n{"id": "pipe", "problem": "pipe"}', file=file)
    with gzip.open(texts / "queries.jsonl.gz", "wt") as file:
        print('{"text": "pipe", "relevant": {"leak": 1}}', file=file)

    done = run(texts, script=SCRIPT.with_name("text.py"))
    assert done.returncode == 0, done.stderr
    table = dict(line.strip("| ").split(" | ") for line in done.stdout.splitlines())
    # The answer comes second, which is worth 1 / log2(3).
    assert table["nDCG@10, bm25s"] == table["nDCG@10, caselore by keywords"] == "0.631"
    assert table["Gain from feedback, new queries"] == "0.000"
