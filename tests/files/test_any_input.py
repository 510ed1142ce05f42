"""Whatever a reader is given, nothing escapes but CaseloreError. CASELORE_TEST_EXAMPLES makes the search longer."""

import gzip
import io
import json
import os
import zipfile
from contextlib import suppress
from datetime import date

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import caselore
from caselore import CaseloreError, Category, Date, Number, Paths, Schema, Sequence, Set, Text, Vector
from caselore.cases import interchange
from caselore.files import read
from caselore.garden import Garden
from caselore.reviews import Reviews
from caselore.reviews.history import read_pull_requests
from caselore.reviews.history.diffs import read_diff
from caselore.revise.rules import language

fuzzed = settings(max_examples=int(os.environ.get("CASELORE_TEST_EXAMPLES", "60")))

CELLS = [
    *["id", "problem", "success", "created_at", "solution", "agent", "x", "case.status", "case.plan", "meta.x"],
    *["result.x", "", " ", "1", "1.250", "1,5", "1e999", "007", "NaN", "yes", "31/02/2026", "0001-01-01T00:00+09:00"],
    *["a;b", "[1]", "[[]]", "[1e200]", "{}", "'", '"', "é", "\0", "Total", "sep=;", "9999-12-31T23:59-09:00", "²"],
    *["2026-03-01", "12 kg", "1e-320", "1e99", "-1e99", "[0.5]", "retired", "9" * 5000, "\r", "١٢"],
    *["deadline", "46115", "estimate", "1w 2d", "31/févr./26", "1/abr/26", "Summary", "Issue key", "A-1", "10001"],
]
YAML = [
    *["&a ", "*a", "<<: ", "? ", ": ", "- ", "[", "]", "{", "}", "\n", "\n  ", "\t", "|", "---\n", "%YAML 1.3\n---\n"],
    *[f"!!{tag} " for tag in ("int", "float", "bool", "timestamp", "binary", "set", "omap", "pairs", "python/name:x")],
    *["0x_", "0o9", ".nan", "2026-13-45", "2026-03-01", '"\\ud800"', '"\\UFFFFFFFF"', '"\\0"', "=", "~", "\x85"],
]
PATCH = [
    *["diff --git ", "diff --cc ", "--- ", "+++ ", "@@ -1,2 +1 @@", "@@@ ", "rename from ", "rename to ", "\n", '"'],
    *['"a/\\777\\x"', '"b/\\N{"', "/dev/null", "\x1b[1m", "From: ", "Subject: ", "=?x?q?=ff?=", "=?utf-8?b?a?=", "\t"],
]
SCHEMA = Schema(
    {"kind": Category(), "size": Number(), "day": Date(), "tags": Set(), "files": Paths()}
    | {"steps": Sequence(), "note": Text(), "place": Vector()}
)
FEATURES = {"kind": "a", "size": 2, "day": "2026-03-01", "tags": ["a"], "files": ["a/b"], "steps": ["a"]}
RECORD = {
    "id": "j1",
    "problem": "Leak",
    "features": FEATURES | {"note": "Wet floor", "place": [0.5, 1.0]},
    "plan": [{"action": "quote", "params": {}}],
    "meta": {"region": "north"},
    "outcomes": [{"agent": "acme", "success": True, "results": {"cost": 3}, "at": "2026-03-02"}],
    "feedback": [{"helped": True, "revision": 1, "retrieval": "r"}],
    "citations": [{"source": "a#1"}],
    "status": "active",
}
HEADER = {"caselore": 1, "schema": SCHEMA.to_dict(), "tuning": {"route": {"k": 3}}, "state": {}, "inferred": ["kind"]}
RULES = [
    {"name": "weak", "action": "retire", "when": {"failures": {"gte": 3}}, "where": {"kind": "a"}},
    {"action": "supersede", "min_similarity": 0.9, "by": {"when": {"success_rate": {"gt": 0.5}}}},
    {"action": "set", "feature": "size", "result": "cost", "using": "mean"},
]
PULL = {
    "number": 1,
    "url": "https://example.com/acme/api/pull/1",
    "title": "Mend the pool",
    "body": "Reverts acme/api#1",
    "state": "MERGED",
    "author": {"login": "a", "name": "A"},
    "createdAt": "2026-03-01T00:00:00Z",
    "mergedAt": "2026-03-02T00:00:00Z",
    "files": [{"path": "a/b.py", "additions": 1, "deletions": 0}],
    "reviews": [{"author": {"login": "b"}, "state": "APPROVED"}],
}
DIFF = (
    f"From {'a' * 40} Mon Sep 17 00:00:00 2001\nFrom: A <a@example.com>\nSubject: [PATCH] Mend\n\n"
    "diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-old\n+new\n"
)
NOTE = "---\nid: n1\ntitle: Leak\ntags: [a, b]\ndate: 2026-03-01\nscore: 9\nstatus: active\n---\n# Leak\n\nWet floor\n"

WORDS = st.sampled_from([*CELLS, "\ud800", "0001-01-01T00:00:00+09:00", "9999-12-31T23:59:59-09:00"])
KEYS = st.sampled_from([*RECORD, "caselore", "schema", "solution", "agent", "type", "x", ""])
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
ROWS = st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3), max_size=6)
BYTES = st.tuples(st.sampled_from([b"", b"\x1f\x8b", b"PK\x03\x04", b"\xff\xfe"]), st.binary(max_size=30)).map(b"".join)


def encoded(text):
    return text.encode(errors="surrogatepass")


@st.composite
def altered(draw, value):
    """A valid JSON value with one part, at any depth, replaced or left out."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 9)) == 9:
        return draw(JSON)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 9)) == 9:
        del copy[key]
    else:
        copy[key] = draw(altered(value[key]))
    return copy


@st.composite
def spliced(draw, content, pieces):
    """Valid text or bytes with a few stretches overwritten."""
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.sampled_from(range(len(content) + 1)))
        content = content[:at] + draw(pieces) + content[at + draw(st.sampled_from([0, 1, 2, 8])) :]
    return content


def runs(pieces):
    return st.lists(st.sampled_from(pieces) | WORDS, min_size=1, max_size=3).map("".join)


def documents(value):
    odd_value = st.tuples(altered(value).map(json.dumps), runs(YAML)).map(lambda pair: pair[0].replace("null", pair[1]))
    tagged = runs(YAML).map("features: {}".format)
    return (odd_value | spliced(json.dumps(value), runs(YAML)) | runs(YAML) | tagged).map(encoded) | BYTES


def workbook(rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append([cell.replace("\0", "") if isinstance(cell, str) else cell for cell in row])
    book.save(content)
    return content.getvalue()


def with_sheet(sheet):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in PARTS.namelist():
            archive.writestr(name, sheet if name == SHEET else PARTS.read(name))
    return content.getvalue()


SHEET = "xl/worksheets/sheet1.xml"
PARTS = zipfile.ZipFile(io.BytesIO(workbook([["id", "size", "day"], ["j1", 2.5, date(2026, 3, 1)]])))
TYPED_ROWS = st.lists(
    st.lists(st.sampled_from(CELLS) | st.floats() | st.datetimes() | st.timedeltas() | st.times(), max_size=3),
    max_size=4,
)
TABLES = st.tuples(
    st.sampled_from(["", "id,agent,success\n", "size,tags,date\n", "x,case.plan,case.status\n"]), ROWS
).map(lambda table: table[0] + "\n".join(map(",".join, table[1])))
FILES = {
    "csv": st.builds(str.encode, TABLES, st.sampled_from(["utf-8", "utf-16", "cp1252"]), st.just("replace")),
    "json lines": st.one_of(
        st.lists(st.dictionaries(KEYS, JSON, max_size=3), max_size=3),
        st.lists(altered(RECORD) | st.just(RECORD | {"id": "j2"}), min_size=1, max_size=2),
        st.tuples(altered(HEADER), st.just(RECORD)),
    ).map(lambda records: "\n".join(map(json.dumps, records)).encode()),
    "gzip": spliced(gzip.compress(json.dumps(RECORD).encode(), mtime=0), st.binary(max_size=2))
    | BYTES.map(gzip.compress),
    "xlsx": st.one_of(
        TYPED_ROWS.map(lambda rows: workbook([["id", "size", "day"], *rows])),
        spliced(PARTS.read(SHEET), runs(["<", ">", "99", "ZZ", 't="s"', "&#0;"]).map(encoded)).map(with_sheet),
        spliced(with_sheet(PARTS.read(SHEET)), st.binary(max_size=2)),
    ),
    "bytes": BYTES,
}
OPERATORS = st.sampled_from(["eq", "ne", "in", "lt", "gte", "any", "all", "like", 1, None])
NAMES = st.sampled_from([*SCHEMA.features, "id", "created_at", "status", "confidence", "meta.region", "case.id", 1])
OPERANDS = JSON | st.lists(JSON, max_size=2) | st.datetimes() | st.decimals() | st.binary(max_size=2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("any") / "input.md"


@pytest.fixture(scope="module")
def jobs():
    with caselore.open(":memory:") as lore:
        book = lore.casebook("jobs", SCHEMA)
        book.retain_many([RECORD, RECORD | {"id": "j2"}, {"problem": "Bare"}])
        yield book


@pytest.mark.parametrize("kind", FILES)
@fuzzed
@given(data=st.data())
def test_any_file_gives_valid_records_or_a_caselore_error(path, kind, data):
    path.write_bytes(data.draw(FILES[kind]))
    records = []
    with suppress(CaseloreError), caselore.open(":memory:") as lore:
        records = list(source := read(path))
        lore.casebook("jobs", source.schema).retain_many(records)
    for record in records:
        if "caselore" not in record:
            interchange.parse(record)


@fuzzed
@given(documents(SCHEMA.to_dict()))
def test_any_schema_file_is_used_or_refused(path, content):
    path.write_bytes(content)
    (cases := path.with_name("cases.csv")).write_text("kind,size,tags\na,2,b\n")
    with suppress(CaseloreError), caselore.open(":memory:") as lore:
        source = read(cases, schema=path)
        lore.casebook("jobs", source.schema).retain_many(source)


@fuzzed
@given(documents(RULES))
@example(b"- !!bool maybe")
def test_any_rules_file_is_run_or_refused(path, jobs, content):
    path.write_bytes(content)
    with suppress(CaseloreError):
        jobs.revise(language.read_rules(str(path)), dry_run=True)


@fuzzed
@given((spliced(NOTE, runs(YAML)) | runs(YAML).map(lambda value: NOTE.replace("9", value))).map(encoded) | BYTES)
@example(b"---\nscore:\n%YAML 1.3\n---\nWet floor\n")
def test_any_front_matter_is_synced(path, content):
    path.write_bytes(content)
    with caselore.open(":memory:") as lore:
        Garden(path.parent, lore).sync()


@fuzzed
@given(altered([PULL]).map(json.dumps) | spliced(json.dumps([PULL]), runs(["[", "]", "{", "}", ","])))
def test_any_list_of_pull_requests_is_retained_or_refused(text):
    with suppress(CaseloreError), caselore.open(":memory:") as lore:
        Reviews(lore, "api").retain_many(read_pull_requests(text))


@fuzzed
@given(spliced(DIFF, runs(PATCH)) | st.lists(runs(PATCH), max_size=5).map("\n".join))
@example(DIFF.replace("Mend", "=?utf-7?q?+2AA-?="))
def test_any_diff_is_read_or_refused(text):
    with suppress(CaseloreError):
        read_diff(text)


@fuzzed
@given(st.dictionaries(NAMES, OPERANDS | st.dictionaries(OPERATORS, OPERANDS, max_size=2), max_size=2) | JSON)
def test_any_filter_is_applied_or_refused(jobs, where):
    with suppress(CaseloreError):
        jobs.retrieve("Leak", where=where, track=False)
        list(jobs.scan(where=where))


XES = (
    '<?xml version="1.0" encoding="UTF-8"?><log><trace>'
    '<string key="concept:name" value="c1"/><float key="x" value="1.5"/>'
    '<event><string key="concept:name" value="Open"/><date key="time:timestamp" value="2026-03-01T09:00:00Z"/>'
    '<string key="org:resource" value="ann"/></event></trace></log>'
)
MARKUP = [
    "<",
    ">",
    '"',
    "&a;",
    "&#0;",
    "<trace>",
    "</trace>",
    "<event>",
    "</event>",
    "<event/>",
    '<int key="id" value="1"/>',
]
TICKET = {"key": "A-1", "title": "Tap drips", "body": "It is wet", "labels": [{"name": "a"}], "site": [52.52, 13.405]}
TICKET |= {
    "flow": {"nodes": {"a": "x"}, "edges": [["a", "a"]]},
    "load": [1, 1, 2],
    "owner": {"id": 3},
    "version": "1.10",
}
EVENT_LOG = "case,activity,time,resource,case:x\nc1,Open,2026-03-01,ann,1\nc1,Close,2026-03-02,bo,1\n"
TABS = 'id\tproblem\tcost\na\t"Two\nlines"\t1\nb\t"Open\t2\n\tTotal\t3\n'


def parquet():
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([RECORD["features"]]), content := io.BytesIO())
    return content.getvalue()


def merged(rows, merges):
    book = openpyxl.load_workbook(io.BytesIO(workbook(rows)))
    for merge in merges:
        book.active.merge_cells(merge)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("log.xes", spliced(XES, runs(MARKUP)).map(encoded)),
        ("log.csv", spliced(EVENT_LOG, runs([",", "\n"])).map(encoded)),
        ("bugs.tsv", spliced(TABS, runs(["\t", "\n", '"'])).map(encoded)),
        ("bugs.yaml", documents([TICKET, TICKET | {"key": "A-2"}])),
        ("bugs.json", altered({"items": [TICKET]}).map(lambda value: encoded(json.dumps(value, indent=1)))),
        ("bugs.parquet", st.deferred(lambda: spliced(parquet(), st.binary(min_size=1, max_size=2)))),
        ("bugs.xlsx", st.builds(merged, ROWS, st.sets(st.sampled_from(["A1:B1", "C1:C3", "A2:A9", "B4:E4"])))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@settings(fuzzed, max_examples=fuzzed.max_examples // 3)
@given(data=st.data())
def test_any_export_or_log_is_imported_twice_or_refused(tmp_path_factory, name, contents, data):
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(data.draw(contents))
    with suppress(CaseloreError), caselore.open(":memory:") as lore:
        source = read(path)
        book = lore.casebook("any", source.schema)
        book.retain_many(source)
        count = len(book)
        book.retain_many(read(path))
        assert len(book) == count
