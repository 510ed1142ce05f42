"""Which casebook a folder belongs to."""

import hashlib
import os
from contextlib import suppress

from caselore import Casebook, InputError, Lore
from caselore.garden import folders, ledger
from caselore.garden.ledger import Ledger


def casebook(lore: Lore, folder: str, name: str | None) -> Casebook:
    """The named one, else this path's, else that of a vanished folder with mostly the same notes, else a new one."""
    place = folders.printable(folder)
    ledgers = {each: Ledger(lore.casebook(each)) for each in lore.casebooks()}
    places = {each: found.header().get("folder") for each, found in ledgers.items()}
    if name is None:
        name = next((each for each in places if places[each] == place), None)
        vanished = {each: ledgers[each] for each, was in places.items() if was and not os.path.isdir(was)}
        name = name or _moved(folder, vanished) or _unused(place, set(places))
    book = lore.casebook(name)
    if not Ledger(book).header() and (len(book) or book.schema.features):
        raise InputError(f'Casebook "{name}" holds other cases than a garden\'s. Choose another name.')
    Ledger(book).note(folder=place)
    for other in places:
        if places[other] == place and other != book.name:
            ledgers[other].note(folder=None)
    return book


def _moved(folder: str, vanished: dict[str, Ledger]) -> str | None:
    if not vanished:
        return None
    paths, digests = folders.listing(folder).stamps, set()
    for path in paths:
        with suppress(OSError):
            digests.add(ledger.digest(folders.content(folder, path)))
    shares = {}
    for name, each in vanished.items():
        was = [seen for seen in each.entries().values() if seen.present]
        kept = sum(seen.digest in digests or (seen.path in paths and seen.declared is not None) for seen in was)
        # Short ids such as "1" recur in unrelated folders, so some content must be the same too.
        if any(seen.digest in digests for seen in was):
            shares[name] = kept / len(was)
    return max((name for name in shares if shares[name] >= 0.5), key=shares.__getitem__, default=None)


def _unused(place: str, taken: set[str]) -> str:
    """Made from the whole path, so that two processes that start at once on two folders cannot pick one name."""
    name = f"{os.path.basename(place).strip() or 'garden'}-{hashlib.sha256(place.encode()).hexdigest()[:6]}"
    while name in taken:
        name += "+"
    return name
