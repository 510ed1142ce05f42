"""Old libraries, real terminals and the edges of what is allowed."""

import os
import sqlite3

import pytest

import caselore
from caselore import StoreError, files


def test_too_old_a_sqlite_is_refused_with_the_version_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(StoreError, match=r"needs SQLite 3\.26\.0 or later"):
        caselore.open(tmp_path / "lore.db")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", ["jsonl", "csv", "tsv"])
def test_an_export_to_a_terminal_spells_out_control_characters(memory, format):
    book = memory.casebook("jobs")
    book.retain({"problem": "a\x1b[2Jb\x9bc\x07d"})
    screen, terminal = os.openpty()
    try:
        files.write(book.export(), os.ttyname(terminal), format=format)
        shown = b""
        while b"d" not in shown.partition(b"[2Jb")[2]:
            shown += os.read(screen, 10_000)
    finally:
        os.close(screen), os.close(terminal)
    assert not set(shown.decode()) & set("\x1b\x9b\x07")


@pytest.mark.parametrize("count", [6, 200])
def test_the_largest_allowed_numbers_need_no_scale(memory, count):
    book = memory.casebook("jobs")
    book.retain_many({"id": n, "features": {"x": (-1) ** n * 1e100}} for n in range(count))
    assert book.retrieve(features={"x": 1e100}, k=1).matches[0].case.features == {"x": 1e100}
