import json
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from caselore import InputError, NotFoundError
from caselore.cli import main
from caselore.garden import Garden

ROOT = Path(__file__).parents[2]
LEAK = "The pool leaks connections."


def ago(days):
    return (datetime.now(UTC) - timedelta(days)).date()


def test_title_outweighs_tags_and_tags_the_body(plot):
    plot.write("body.md", "kafka delta", title="alpha", tags="gamma")
    plot.write("tags.md", "gamma delta", title="alpha", tags="kafka")
    plot.write("title.md", "gamma delta", title="kafka", tags="alpha")
    plot.write("none.md", "gamma delta", title="alpha")
    plot.sync()
    assert plot.ids("kafka") == ["title", "tags", "body"]


def test_identifiers_match_whole_and_in_parts(plot):
    plot.write("whole.md", "Mark it @DefaultBean and set quarkus.datasource.jdbc.url")
    plot.write("parts.md", "The default bean has a jdbc url for its quarkus datasource")
    plot.write("cpp.md", "C++ 连接池耗尽 café")
    plot.write("sharp.md", "C#")
    plot.sync()
    assert plot.ids("@DefaultBean") == plot.ids("quarkus.datasource.jdbc.url") == ["whole", "parts"]
    assert sorted(plot.ids("datasource")) == ["parts", "whole"]
    assert plot.ids("C++") == plot.ids("连接池") == plot.ids("cafe\u0301") == ["cpp"]
    for text in ("don't", "a/b", '"unbalanced', "NOT", "foo:bar", "*"):
        assert plot.ids(text) == []


def test_a_long_entry_is_found_by_any_part_and_shows_that_part(plot):
    draw = random.Random(0)
    vocabulary = [f"w{number}x" for number in range(3000)]
    parts = [" ".join(draw.choices(vocabulary, k=60)) for _ in range(200)]
    parts[150] = "The scheduler starves when the EntityManager is closed twice."
    plot.write("long.md", "\n\n".join(parts), title="Handbook")
    for number in range(60):
        plot.write(f"{number}.md", " ".join(draw.choices(vocabulary, k=150)), title="Other")
    plot.sync()
    match = plot.garden.search("why do schedulers starve with a closed entity manager").matches[0]
    assert match.case.id == "long"
    assert parts[150] in match.passage
    assert len(match.passage) <= 700
    assert match.to_dict()["passage"] == match.passage


@pytest.mark.parametrize(("said", "asked"), [("The cat sleeps", "cats"), ("连接池耗尽", "连接池"), ("Use C++", "c++")])
def test_the_passage_is_chosen_by_the_words_that_search_matches(plot, said, asked):
    plot.write("a.md", "Concatenate in C. " * 38 + "\n\n" + "Filler. " * 10 + said, title="T")
    plot.sync()
    assert said in plot.garden.search(asked).matches[0].passage


def test_filters_apply_before_the_limit(plot):
    plot.write("jvm/a.md", LEAK, domain="Web", type="gotcha", tags="[CDI, x]", author="sam")
    plot.write("jvm/b.md", LEAK + " More words here.", type="technique", tags="y")
    plot.sync()
    for where in ({"domain": "jvm"}, {"type": ["technique", "z"]}, {"tags": "y"}, {"tags": {"all": ["Y"]}}):
        assert plot.ids("pool", where=where, limit=1) == ["b"]
    for where in ({"domain": "web"}, {"tags": ["cdi", "z"]}, {"meta.author": "sam"}):
        assert plot.ids("pool", where=where) == ["a"]
    with pytest.raises(InputError, match='Did you mean "domain"'):
        plot.ids("pool", where={"domian": "jvm"})


def test_an_entry_sinks_past_its_threshold_until_it_is_reviewed(plot):
    plot.write("a.md", LEAK, title="T", staleness_threshold=30, last_reviewed=ago(400))
    plot.write("b.md", LEAK, title="T", staleness_threshold="30 days", last_reviewed=ago(45))
    plot.write("c.md", LEAK, title="T", staleness_threshold=30, last_reviewed=ago(5))
    plot.sync()
    assert plot.ids("pool") == ["c", "b", "a"]
    assert plot.ids("pool", limit=1) == ["c"]


@pytest.mark.parametrize("stack", ["Quarkus:3.36.1|jdk:26", {"quarkus": "3.36.1", "jdk": 26}])
def test_an_entry_sinks_with_distance_from_the_callers_stack(plot, stack):
    for name, version in zip(
        "abcd", ['"quarkus: 1.9"', "quarkus 2.36", "{quarkus: 3.30}", "quarkus: 3.36.0"], strict=True
    ):
        plot.write(f"{name}.md", LEAK, title="T", verified_on=version)
    plot.sync()
    assert plot.ids("pool", stack=stack) == list("dcba")
    assert len({match.score for match in plot.garden.search("pool", stack="jdk:26").matches}) == 1


def test_feedback_on_a_search_changes_the_next(plot):
    plot.write("a.md", LEAK, title="Pool leaks")
    plot.write("b.md", LEAK, title="Pool settings")
    plot.sync()
    found = plot.garden.search("pool leaks")
    assert found.matches[0].case.id == "a"
    for issue in "123":
        plot.book.record_feedback("a", False, retrieval=found.id, key=issue)
    assert plot.ids("pool leaks", track=False) == ["b", "a"]
    assert {each.retrievals for each in plot.book.usage()} == {1}


def test_only_another_body_lifts_failures_in_the_signals_and_the_ranking(plot):
    def standing():
        plot.sync()
        (match,) = plot.garden.search("pool").matches
        return len(plot.book.signals()), plot.book.usage()[0].outdated_count, round(match.score / match.similarity, 9)

    file = plot.write("x/a.md", LEAK, id="a")
    plot.sync()
    for issue in "123":
        plot.book.record_feedback("a", False, context="pool", key=issue)
    failed = standing()
    assert failed[:2] == (1, 0)
    file.unlink()
    plot.write("y/b.md", LEAK, id="a", tags="[ci]", author="sam")
    assert standing() == failed
    plot.write("y/b.md", "Close the pool.", id="a")
    flags, outdated, share = standing()
    assert (flags, outdated) == (0, 3)
    assert share > failed[2]
    plot.write("y/b.md", LEAK, id="a")
    assert standing() == failed


def test_with_embeddings_a_faint_likeness_is_no_match_and_no_retrieval(plot):
    vectors = {"banana": [0.05, 1], "lake": [0.4, 1]}
    plot.write("a.md", LEAK)
    Garden(plot.folder, plot.lore, embedder=lambda texts: [vectors.get(text, [1, 0]) for text in texts]).sync()
    assert plot.ids("banana") == []
    assert plot.book.usage()[0].retrievals == 0
    assert plot.ids("lake") == ["a"]


@pytest.fixture
def run(plot, tmp_path, capsys):
    def run(verb, *words):
        assert main(["garden", verb, str(plot.folder), "--db", str(tmp_path / "garden.db"), *words]) == 0
        return capsys.readouterr().out

    return run


def test_the_search_verb_filters_on_front_matter_and_points_out_slips(plot, run):
    plot.write("java/a.md", LEAK, author="Ann", tags="[kafka]")
    plot.write("java/b.md", "git push --force-with-lease " + LEAK, author="Bo")
    found = json.loads(run("search", "pool", "--where", "meta.author=Bo", "--domain", "Java", "--json"))
    assert [each["case"]["id"] for each in found["matches"]] == ["b"]
    assert 'No entry has domain "jav". Did you mean "java"?' in run("search", "pool", "--domain", "jav")
    assert 'No entry has tag "kafak". Did you mean "kafka"?' in run("search", "pool", "--tag", "kafak")
    assert run("search", "zebra", "--domain", "java") == "No entry matches.\n"
    assert run("search", "--", "--force-with-lease").startswith("1. b")


def test_the_command_line_names_its_own_flags_for_notes_that_a_ge_file_hides(plot, run):
    for name in ("a.md", "b.md", "GE-1.md"):
        plot.write(name, LEAK)
    assert "sync once with --all-notes or --ge-only." in run("sync")
    assert "leaves out 2 of" in run("sync", "--json")


def test_the_verbs_name_each_entrys_file_and_mark_ratings_from_before_a_rewrite(plot, run):
    plot.write("java/a.md", LEAK, title="Dry pool")
    plot.write("GE-1.md", "Other")
    run("sync", "--all-notes")
    plot.book.record_feedback("a", False)
    plot.write("java/a.md", "Close it.", title="Dry pool")
    for words in (["report"], ["signals", "--min-days", "0", "--stale-days", "0"]):
        assert "java/a.md  Dry pool" in run(*words)
        assert ("java/a.md", "Dry pool") in [(row["path"], row["title"]) for row in json.loads(run(*words, "--json"))]
    assert "confidence" not in run("report")
    assert "1 before a rewrite" in run("report")
    assert "from 1 rating, 1 before a rewrite" in run("search", "pool")


@pytest.mark.parametrize("given", [{"text": " "}, {"text": None}, {"limit": 0}, {"stack": "quarkus"}, {"stack": 3}])
def test_a_bad_search_names_its_argument(plot, given):
    with pytest.raises(InputError, match=next(iter(given))):
        plot.garden.search(**{"text": "pool"} | given)


def test_an_entry_is_found_by_id_file_name_or_path(plot):
    plot.write("jvm/GE-1.md", "Body\n\n**See also:** GE-20260629-63d619 (why), GE-0042", title="T")
    plot.sync()
    for name in ("GE-1", "GE-1.md", "jvm/GE-1.md", "elsewhere/GE-1"):
        assert plot.garden.entry(name).to_dict()["see_also"] == ["GE-20260629-63d619", "GE-0042"]
    with pytest.raises(NotFoundError, match="no entry"):
        plot.garden.entry("../garden.db")


def test_the_verbs_work_on_the_example(tmp_path, capsys):
    def run(verb, *words):
        assert main(["garden", verb, str(ROOT / "examples/garden"), *words, "--db", str(tmp_path / "a.db")]) == 0
        return capsys.readouterr().out

    assert run("sync").endswith(": 9 added.\n")
    assert run("search", "tests fail but CI passes").startswith("1. GE-0009")
    assert [
        each["case"]["id"] for each in json.loads(run("search", "sqlite", "--tag=backup", "--json"))["matches"]
    ] == ["GE-0002"]
    assert "NEVER_RETRIEVED" in run("signals", "--min-days", "0")
    assert len(json.loads(run("report", "--json"))) == 9


def test_a_mistyped_folder_creates_no_database(tmp_path, capsys):
    assert main(["garden", "sync", str(tmp_path / "nope"), "--db", str(tmp_path / "a.db")]) == 1
    assert "no folder" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_notes_text_cannot_act_on_the_terminal(plot, capsys):
    plot.write("\x1b[2J.md", "---\ntitle: a: \x1b[2J\n---\npool \x1b[2J")
    for words in (["sync", str(plot.folder)], ["search", str(plot.folder), "pool"]):
        assert main(["garden", *words, "--db", ":memory:"]) == 0
        out = capsys.readouterr().out
        assert "\\x1b" in out
        assert "\x1b" not in out


def test_the_benchmark_runs():
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks/garden.py", "10"], text=True)
    assert "FTS5 10, caselore 10" in printed
