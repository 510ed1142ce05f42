import gzip
import json
import random
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

from caselore.reviews import Reviews


def history(reviewer, count=120):
    """Changes whose title, directory and language are drawn apart, and whose reviewer follows from them."""
    chance = random.Random(0)
    for n in range(count):
        topic, folder, ending = chance.choice("abcd"), chance.choice("efgh"), chance.choice(["py", "go", "rs", "ts"])
        at = str(date(2020, 1, 1) + timedelta(days=n))
        fields = {"id": str(n), "title": f"topic{topic}", "files": [f"{folder}/{n}.{ending}"]}
        yield fields | {"created_at": at, "closed_at": at, "reviewers": [reviewer(topic, ending, chance)]}


def test_tuning_finds_the_part_that_decides_and_reopening_keeps_it(lore):
    reviews = Reviews(lore, "changes", preset="default")
    reviews.retain_many(history(lambda topic, ending, chance: ending))
    tuning = reviews.tune()
    assert tuning.kept
    assert tuning.before < 0.7 < 0.9 < tuning.after
    assert tuning.to_dict()["settings"]["weights"]["languages"] > 0
    reopened = Reviews(lore, "changes", preset="default")
    for ending in ("py", "go", "rs", "ts"):
        assert reopened.advise([f"e/new.{ending}"], title="topica").reviewers[0].name == ending


def test_settings_that_only_fit_noise_are_not_kept(memory):
    reviews = Reviews(memory, "changes")
    reviews.retain_many(history(lambda topic, ending, chance: chance.choice("uvwxyz")))
    before, tuning = reviews.advise(["e/new.py"], title="topica"), reviews.tune()
    assert not tuning.kept
    # A replay that saw its answers would score near 1.
    assert tuning.before < 0.6
    assert reviews.advise(["e/new.py"], title="topica") == before


def test_a_short_history_is_not_tuned(memory):
    reviews = Reviews(memory, "changes")
    assert "there are 0" in reviews.tune().note
    reviews.retain_many(history(lambda topic, ending, chance: ending, 10))
    assert "there are 9" in reviews.tune().note


def test_the_benchmark_scores_each_method(tmp_path):
    with gzip.open(tmp_path / "changes.jsonl.gz", "wt") as file:
        file.writelines(json.dumps(each) + "\n" for each in history(lambda topic, ending, chance: topic, 50))
    script = Path(__file__).parents[2] / "benchmarks" / "reviews.py"
    done = subprocess.run([sys.executable, script, tmp_path, "--last", "15"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    mrr = {cells[1]: float(cells[2]) for line in done.stdout.splitlines()[2:] if (cells := line.split(" | "))}
    assert max(mrr["most-active"], mrr["devtown"]) < 0.8 < min(mrr["default"], mrr["tuned"])
