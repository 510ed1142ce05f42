import pytest

from caselore import InputError, Sequence, files
from caselore.cases.parser import parse_value


def test_a_sequence_keeps_its_order_and_repeats(tmp_path):
    (path := tmp_path / "runs.csv").write_text("id,steps\na,test; fix; test\nb,ship; test\n")
    source = files.read(path, types={"steps": "sequence"})
    assert type(source.schema.features["steps"]) is Sequence
    assert [each["features"]["steps"] for each in source] == [["test", "fix", "test"], ["ship", "test"]]
    assert parse_value("test, fix, test", Sequence()) == ["test", "fix", "test"]


def test_a_schema_file_that_refers_to_itself_is_refused(tmp_path):
    (path := tmp_path / "runs.csv").write_text("id,size\na,1\n")
    (schema := tmp_path / "schema.yaml").write_text("features: &all {size: *all}")
    with pytest.raises(InputError, match="aliases"):
        files.read(path, schema=schema)
