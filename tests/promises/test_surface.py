"""What has been public stays public. `python tests/promises/surface.py` adds what is new to the listing."""

import pytest

import caselore


@pytest.fixture
def surface():
    return pytest.importorskip("promises.surface", reason="needs the server extra", exc_type=ImportError)


def test_no_public_name_flag_route_or_tool_disappears(surface):
    for framework in ("langchain", "agents", "pydantic_ai"):
        pytest.importorskip(framework)
    assert surface.lost(surface.listed(), surface.current()) == []


def test_a_removed_method_and_a_renamed_parameter_are_noticed(surface, monkeypatch):
    before = dict(surface.python(surface.MODULES))
    monkeypatch.delattr(caselore.Casebook, "reinstate")
    monkeypatch.setattr(caselore.Casebook, "retire", lambda self, id, why=None: None)
    assert surface.lost(before, dict(surface.python(surface.MODULES))) == [
        "caselore.Casebook | reinstate",
        "caselore.Casebook.reinstate()",
        "caselore.Casebook.retire() | 2:reason=",
    ]


def test_every_returned_type_can_be_imported_for_annotations(surface):
    unexported = [thing for thing, _ in surface.python(surface.MODULES) if thing.startswith("result ")]
    assert [thing for thing in unexported if not thing.startswith("result cli.")] == []
