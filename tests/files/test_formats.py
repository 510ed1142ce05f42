import inspect
from importlib import import_module

import pytest

import caselore.files
from caselore.files.formats import all_formats


@pytest.mark.parametrize("name", ["read", "write"])
def test_the_function_outlasts_an_import_of_its_module(name):
    import_module(f"caselore.files.{name}")
    assert inspect.isfunction(getattr(caselore.files, name))


@pytest.mark.parametrize("entry", [entry for entry in all_formats().values() if entry.write], ids=lambda x: x.name)
def test_each_format_that_is_written_is_read_back_under_any_name(entry, tmp_path):
    outcome = {"success": False, "exception": "TimeoutError"}
    record = {"id": "a", "problem": "Leak", "features": {"rooms": 2}, "outcomes": [outcome], "status": "active"}
    path = tmp_path / f"out{entry.suffixes[0]}"
    caselore.files.write([record], path)
    assert list(caselore.files.read(path, format=entry.name)) == [record]
    assert list(caselore.files.read(path.rename(tmp_path / "renamed"))) == [record]
