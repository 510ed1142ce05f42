import json
import pickle

import pytest

from caselore import InputError, StoreError, files
from caselore.cases.errors import Argument, Message, render, requires_extra
from caselore.files.source import render_notes


@pytest.mark.parametrize(
    ("argument", "keyword", "flag"),
    [
        (Argument("sheet"), "sheet=", "--sheet"),
        (Argument("force", True), "force=True", "--force"),
        (Argument("meta", ["a b", "c"]), 'meta=["a b", "c"]', "--meta 'a b' --meta c"),
        (Argument("types", {'2" x': "set"}), """types={'2" x': "set"}""", """--types '2" x=set'"""),
    ],
)
def test_an_argument_reads_as_its_caller_would_write_it(argument, keyword, flag):
    error = InputError(Message("file: ", InputError("Pass " + Message(argument) + ".")))
    for copy in (error, pickle.loads(pickle.dumps(error))):
        assert (str(copy), render(copy, Argument.as_flag)) == (f"file: Pass {keyword}.", f"file: Pass {flag}.")


def test_errors_and_notes_of_a_file_name_parameters_in_python_and_flags_in_a_shell(tmp_path):
    (path := tmp_path / "a.csv").write_text("problem,cost\nLeak,1.250\n")
    source = files.read(path)
    assert "pass id=." in json.dumps(source.notes)
    assert {type(note) for note in source.notes} == {str}
    assert "pass --id." in " ".join(render_notes(source, Argument.as_flag))
    with pytest.raises(InputError, match=r'Pass decimal="\." or decimal=","$') as caught:
        list(source)
    assert render(caught.value, Argument.as_flag).endswith("Pass --decimal . or --decimal ,")


@pytest.mark.parametrize("handled", [InputError, StoreError, ImportError])
def test_a_missing_extra_is_caught_as_any_of_three_types(handled):
    with pytest.raises(handled, match="PostgreSQL needs the postgres extra"), requires_extra("PostgreSQL", "postgres"):
        import caselore.not_installed  # noqa: F401
