import pytest

from caselore import Category, Schema


@pytest.fixture
def book(lore):
    book = lore.casebook("jobs", Schema({"trade": Category()}))
    for number, (agent, success) in enumerate([("acme", True), ("bolt", False)] * 2):
        case = {"id": f"j{number}", "problem": "Leak under the sink", "features": {"trade": "plumbing"}}
        book.retain(
            case | {"solution": f"Fix by {agent}"}, [{"agent": agent, "success": success, "results": {"cost": 100}}]
        )
    return book
