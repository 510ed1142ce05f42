import pytest

from caselore import InputError, Paths, Schema, files
from caselore.cases.parser import parse_value


@pytest.fixture
def book(memory):
    book = memory.casebook("changes", Schema({"files": Paths()}))
    held = {"pool": ["src/db/pool.py"], "page": ["src/ui/page.py"], "form": ["src/ui/form.py"], "guide": ["guide.md"]}
    book.retain_many({"id": name, "features": {"files": paths}} for name, paths in held.items())
    return book


def test_a_rare_directory_counts_more_than_a_common_one(book):
    matches = book.retrieve(features={"files": ["src/db/new.py", "src/ui/new.py"]}).matches
    assert [match.case.id for match in matches] == ["pool", "form", "page", "guide"]
    assert matches[0].similarity > matches[1].similarity > matches[3].similarity == 0


@pytest.mark.parametrize(
    ("test", "found"),
    [
        ({"any": ["src/db/pool.py"]}, ["pool"]),
        ({"any": ["src/", "src", "\0/src/"]}, []),
        (["src/db/pool.py"], ["pool"]),
    ],
)
def test_filters_compare_whole_paths(book, test, found):
    assert [match.case.id for match in book.retrieve(where={"files": test}).matches] == found
    assert [entry.case.id for entry in book.scan(where={"files": test})] == found


@pytest.mark.parametrize("value", ["src/app.py", [7], ["x" * 5000]])
def test_only_a_list_of_paths_is_taken(book, value):
    with pytest.raises(InputError, match="path"):
        book.retain({"features": {"files": value}})


def test_a_column_is_read_as_paths_with_their_case_kept(tmp_path):
    (path := tmp_path / "changes.csv").write_text("id,files\na,src/App.py; src/app.py\nb,src/app.py\n")
    source = files.read(path, types={"files": "paths"})
    assert type(source.schema.features["files"]) is Paths
    assert [each["features"]["files"] for each in source] == [["src/App.py", "src/app.py"], ["src/app.py"]]
    assert parse_value("a/b.py, 17", Paths()) == ["a/b.py", "17"]
