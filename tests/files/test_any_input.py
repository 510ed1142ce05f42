import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from caselore.cases import interchange
from caselore.cases.errors import CaseloreError
from caselore.files import read

CELLS = [
    *["id", "problem", "success", "created_at", "solution", "agent", "x", "case.status", "case.plan", "meta.x"],
    *["result.x", "", " ", "1", "1.250", "1,5", "1e999", "007", "NaN", "yes", "31/02/2026", "0001-01-01T00:00+09:00"],
    *["a;b", "[1]", "[[]]", "[1e200]", "{}", "'", '"', "é", "\0", "Total", "sep=;"],
]
KEYS = st.sampled_from(["id", "problem", "features", "outcomes", "caselore", "schema", "solution", "agent", "x", ""])
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from([*CELLS, "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
TABLES = st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3).map(",".join), max_size=5)
OBJECTS = st.lists(st.dictionaries(KEYS, JSON, max_size=3).map(json.dumps), max_size=3)
BYTES = st.tuples(st.sampled_from([b"", b"\x1f\x8b", b"PK\x03\x04", b"\xff\xfe"]), st.binary(max_size=30)).map(b"".join)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given((TABLES | OBJECTS).map("\n".join).map(str.encode) | BYTES)
def test_any_file_gives_valid_records_or_a_caselore_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any"
    path.write_bytes(content)
    records = []
    with suppress(CaseloreError):
        records = list(read(path))
    for record in records:
        if "caselore" not in record:
            interchange.parse(record)
