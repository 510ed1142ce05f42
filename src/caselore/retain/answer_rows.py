"""A logged answer as rows, and back. Routings are kept for good, so they are made as small as loses nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import msgspec

from caselore.retain.compression import compress_numbers, decompress, from_columns, to_columns
from caselore.retain.store import Row, Transaction, insert, select_in

# With `JOIN` after `retrievals r`, these select what `decode` takes.
COLUMNS = "r.answer, t.body"
JOIN = "LEFT JOIN answer_tails t ON t.book = r.book AND t.id = r.id"
# A row of more than half of SQLite's 4 kB page takes the whole page. So the end of such an answer goes to a table whose
# rows fit two to a page. A row that is larger than a page is spread over several by SQLite itself.
_TAIL_BYTES = 1_990


class _Option(TypedDict):
    success: float
    utility: float
    results: dict[str, float]
    precedents: list[str]


class _Routing(TypedDict):
    options: list[_Option]
    costs: dict[str, float]


def check(answer: Mapping[str, Any]) -> None:
    """Raise an exception if an answer from an older format lacks something that `add` reads."""
    if "routing" in answer:
        msgspec.convert(answer["routing"], _Routing)


def decode(head: bytes, tail: bytes | None) -> dict[str, Any]:
    """A stored answer, still packed: only a routing's options need `unpack`. Damaged bytes raise an exception."""
    return dict(decompress(head + tail if tail else head))


def add(tx: Transaction, book: int, entries: Sequence[tuple[Row, Mapping[str, Any]]]) -> None:
    """Store answers. Each comes with the id, kind, time and query of its row in `retrievals`."""
    cited = {case_id for _, answer in entries for option in _options(answer) for case_id in option["precedents"]}
    sql = "SELECT id, slot FROM cases WHERE book = ? AND id IN ({})"
    slots: dict[str, int] = dict(select_in(tx, sql, (book,), list(cited)))
    encoded = [(row, *_encode(_pack(answer, slots))) for row, answer in entries]
    insert(tx, "retrievals", [(book, *row, head) for row, head, _ in encoded])
    insert(tx, "answer_tails", [(book, row[0], tail) for row, _, tail in encoded if tail])


def replace(tx: Transaction, book: int, packed: Mapping[str, Mapping[str, Any]]) -> None:
    """Change stored answers, by id, to these, which are as `decode` gives them."""
    encoded = [(decision_id, *_encode(answer)) for decision_id, answer in packed.items()]
    heads = [(head, book, decision_id) for decision_id, head, _ in encoded]
    tx.executemany("UPDATE retrievals SET answer = ? WHERE book = ? AND id = ?", heads)
    tx.executemany("DELETE FROM answer_tails WHERE book = ? AND id = ?", [row[1:] for row in heads])
    insert(tx, "answer_tails", [(book, decision_id, tail) for decision_id, _, tail in encoded if tail])


def unpack(tx: Transaction, book: int, packed: Mapping[str, Any]) -> dict[str, Any]:
    """The answer that `add` was given."""
    answer: dict[str, Any] = from_columns(packed)
    options = _options(answer)
    slots = list({case for option in options for case in option["precedents"] if isinstance(case, int)})
    ids: dict[int, str] = {}
    for table in ("cases", "tombstones"):
        ids.update(select_in(tx, f"SELECT slot, id FROM {table} WHERE book = ? AND slot IN ({{}})", (book,), slots))
    for option in options:
        option["precedents"] = [ids[case] if isinstance(case, int) else case for case in option["precedents"]]
        if option["utility"] is None:
            option["utility"] = _utility(option, answer["routing"]["costs"])
    return answer


def _pack(answer: Mapping[str, Any], slots: Mapping[str, int]) -> Any:
    """In a routing's options, a case's slot stands for its id, and None for a utility that follows from the rest."""

    def packed(option: Mapping[str, Any]) -> dict[str, Any]:
        follows = option["utility"] == _utility(option, answer["routing"]["costs"])
        precedents = [slots.get(case_id, case_id) for case_id in option["precedents"]]
        return {**option, "precedents": precedents, "utility": None if follows else option["utility"]}

    if options := _options(answer):
        answer = {**answer, "routing": {**answer["routing"], "options": list(map(packed, options))}}
    return to_columns(answer)


def _encode(packed: Mapping[str, Any]) -> tuple[bytes, bytes | None]:
    body = compress_numbers(packed)
    if _TAIL_BYTES < len(body) <= 2 * _TAIL_BYTES:
        return body[:-_TAIL_BYTES], body[-_TAIL_BYTES:]
    return body, None


def _options(answer: Mapping[str, Any]) -> list[Any]:
    return list(answer.get("routing", {}).get("options", ()))


def _utility(option: Mapping[str, Any], costs: Mapping[str, float]) -> float:
    # Not `sum`, whose rounding differs between Python's versions.
    spent = 0.0
    for name, cost in costs.items():
        spent += cost * option["results"].get(name, 0.0)
    return float(option["success"] - spent)
