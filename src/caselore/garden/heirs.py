"""A note whose front matter is given a new id becomes another case, which inherits the old one's logs."""

from collections.abc import Mapping

from caselore import Casebook
from caselore.garden import cases
from caselore.garden.identity import File
from caselore.garden.ledger import Seen


def inherit(book: Casebook, found: Mapping[str, File], known: Mapping[str, Seen], gone: list[str]) -> set[str]:
    """Store each such new case with its inheritance, and give their ids. Doing it twice changes nothing."""
    vacated = {known[key].path: key for key in gone}
    heirs = {vacated[file.path]: key for key, file in found.items() if key not in known and file.path in vacated}
    records = []
    for old in book.export() if heirs else ():
        if (key := heirs.get(old.get("id", ""))) is None:
            continue
        case = cases.to_case(key, found[key].path, found[key].note)
        if not known[old["id"]].declared or old["features"]["title"] == cases.title(case):
            records.append(old | case.to_dict() | {"created_at": old["created_at"]})
    book.retain_many(records, embed=False)
    return {record["id"] for record in records}
