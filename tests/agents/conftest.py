import pytest

import caselore


@pytest.fixture
def book(lore):
    return lore.casebook("runs")


@pytest.fixture
def seeded(book):
    book.retain({"id": "old", "problem": "Fix the leaking sink", "solution": "Replace the trap"}, [{"success": True}])
    return book


@pytest.fixture
def broken(tmp_path):
    """Opens a casebook in what is a folder, and so fails."""
    return lambda: caselore.open(tmp_path).casebook("runs")
