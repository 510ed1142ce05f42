import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caselore.garden import entries, frontmatter, notes

NOTE = "---\nid: a\ntitle: Café closes\ntags: [one, two]\n---\n\nThe body.\n\nMore.\n"


def entry(plot, content):
    plot.write("a.md", content)
    plot.sync()
    return plot.garden.entry("a")


@pytest.mark.parametrize("extra", ["", "about: |\n  not plain\n", "broken: [\n"])
def test_values_are_as_the_author_meant(plot, extra):
    lines = "version: 1.10\ncountry: no\nzip: 007\nsubmitted: 2026-03-04\nverified: true\nscore: 12\ntags: cdi, Arc\n"
    found = entry(plot, f"---\n{lines}{extra}---\nBody")
    wanted = {"version": "1.10", "country": "no", "zip": "007", "submitted": "2026-03-04", "verified": True}
    assert wanted.items() <= found.front_matter.items()
    assert (found.score, found.tags, found.body) == (12, ("cdi", "Arc"), "Body")


@pytest.mark.parametrize(
    "title", ["CDI: a bean is lost", "@Inject is null", "`x` fails", "Crash in #12", "[WIP] Locks", "404", '"a" or "b"']
)
def test_an_unquoted_title_is_kept_whole_with_the_other_keys(plot, title):
    found = entry(plot, f"---\ntitle: {title}\ntags:\n  - one\ndomain: jvm\n---\nBody")
    assert (found.title, found.tags, found.domain) == (title, ("one",), "jvm")


@pytest.mark.parametrize(
    "content",
    [
        NOTE.encode("utf-8-sig"),
        NOTE.encode("utf-16"),
        NOTE.encode("cp1252"),
        NOTE.replace("é", "e\u0301").replace("More.", "More.\0").encode(),
        NOTE.replace("\n", "\r\n").encode(),
        NOTE.replace("\n", "\r").encode(),
        NOTE.replace("body", "\x1b[32mbody\x1b[0m").encode(),
        f"\n{NOTE}".replace("---\n", "--- \n").replace("title", "Title").encode(),
    ],
)
def test_other_ways_of_saving_read_the_same(plot, content):
    found = entry(plot, content)
    assert (found.title, found.tags, found.body) == ("Café closes", ("one", "two"), "The body.\n\nMore.")


def test_bad_files_are_indexed_as_far_as_they_can_be_and_reported_by_every_sync(plot):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
    files = {
        "empty.md": "",
        "plain.md": "Only quince",
        "broken.md": "---\ntitle: [never closed\ntype: gotcha\n---\nbroken",
        "unclosed.md": "---\ntitle: Open\n\nunclosed",
        "binary.md": b"\x89PNG\0\0",
        "bomb.md": f"---\n{bomb}---\nbomb",
        "deep.md": f"---\na: {'[' * 3000}\n---\ndeep",
        "huge.md": "---\ntitle: Huge\n---\n" + "\x01é " * 400_000,
        "badid.md": f"---\nid: {'x' * 2000}\n---\nbadid",
    }
    for path, content in files.items():
        plot.write(path, content)
    plot.write("good.md", "Fine", title="Good")
    assert plot.sync() == {"added": 10}
    assert plot.problems().keys() == files.keys()
    assert [plot.ids(path[:-3]) for path in files] == [[path[:-3]] for path in files]
    assert plot.garden.entry("broken").type == "gotcha"


@pytest.mark.parametrize(
    ("key", "bad", "good"),
    [
        ("submitted", "03/04/2026", "2026-03-04"),
        ("last_reviewed", "2026-13-01", "2026-03-04T10:00"),
        ("staleness_threshold", "soon", "30 days"),
        ("verified_on", "latest", "jdk 26"),
    ],
)
def test_a_value_that_the_ranking_cannot_use_is_reported(plot, key, bad, good):
    for name, value in {"bad": bad, "good": good, "blank": ""}.items():
        plot.write(f"{name}.md", "Body", **{key: value})
    ((path, message),) = plot.problems().items()
    assert path == "bad.md"
    assert message.startswith(f'{key} is "{bad}"')


def test_a_merge_conflict_is_reported_by_sync_and_by_search(plot):
    plot.write("a.md", "<<<<<<< HEAD\nRaise it\n=======\nLower it\n>>>>>>> main")
    plot.write("b.md", "Git writes\n\n    <<<<<<< HEAD")
    assert list(plot.problems()) == ["a.md"]
    assert "merge conflict" in plot.garden.search("raise").notes[0]
    assert plot.garden.search("git").notes == ()


def test_without_front_matter_the_heading_is_the_title_and_the_folder_the_domain(plot):
    plot.write("ops/a.md", "---\nJust a rule\n---\n```sh\n# a comment\n```\n# Disk full #\n\nSee also: [[b]], GE-0042")
    assert plot.problems() == {}
    found = plot.garden.entry("a")
    assert (found.title, found.domain, found.see_also) == ("Disk full", "ops", ("b", "GE-0042"))
    assert "Just a rule" in found.body


PIECES = [*"ab1 0.,:#-'\"[]{}\\&*!|>?%@_é\t\u00a0", "true", "null", "1.10", "~", ": ", " #", "x y"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
SCALAR = st.one_of(TEXT, TEXT.map("a{}".format), TEXT.map('"{}"'.format), TEXT.map("'{}'".format))
VALUE = st.one_of(SCALAR, st.lists(SCALAR, max_size=3).map(lambda items: f"[{', '.join(items)}]"))
LINE = st.one_of(
    st.builds("{}: {}".format, st.sampled_from(["a", "b-c", "null", "title"]), VALUE),
    st.builds("list:\n{0}- {1}\n{0}- {2}".format, st.sampled_from(["", "  "]), SCALAR, SCALAR),
    st.builds("{}- {}".format, st.sampled_from(["", "  "]), SCALAR),
)
FRONT = st.lists(LINE, min_size=1, max_size=2).map("\n".join)


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(FRONT)
def test_the_quick_reader_equals_the_yaml_library(text):
    if (quick := frontmatter.parse_simple(text)) is not None:
        assert json.dumps(quick) == json.dumps(frontmatter.parse_yaml(text))


def test_usual_front_matter_takes_the_quick_reader():
    text = "id: GE-1\ntitle: \"A: b\"\ntags: [a-b, 'c d']\nscore: 9\nlinks:\n  - https://x.y/z#w\nnone:\n"
    assert frontmatter.parse_simple(text) == frontmatter.parse_yaml(text) != {}


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.one_of(st.binary(), FRONT.map(lambda text: f"---\n{text}\n---\n".encode())))
def test_any_content_makes_a_case(content):
    assert entries.to_case("a", "a.md", notes.read(content)).problem
