"""Which casebook a folder belongs to."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import PurePath

from caselore import Casebook, InputError, Lore
from caselore.garden import folders, ledger
from caselore.garden.ledger import Ledger

_log = logging.getLogger("caselore")


def casebook(lore: Lore, folder: str, name: str | None) -> Casebook:
    """The named one, else this path's, else that of a vanished folder with mostly the same notes, else a new one."""
    place = folders.printable(folder)
    ledgers = {each: Ledger(lore.casebook(each)) for each in lore.casebooks()}
    places = {each: found.header().get("folder") for each, found in ledgers.items()}
    if name is None:
        name = next((each for each in places if places[each] == place), None)
        vanished = {each: ledgers[each] for each, was in places.items() if was and not os.path.isdir(was)}
        if (name := name or _most_alike(folder, vanished)) is None:
            name = _unused(place, set(places))
            _warn_of_new(place, name, ledgers)
    elif (home := places.get(name)) not in (None, place) and os.path.isdir(str(home)):
        has_notes = any(seen.present for seen in ledgers[name].entries().values())
        if has_notes and not _most_alike(folder, {name: ledgers[name]}):
            raise InputError(
                f'Casebook "{name}" is the garden of {home}, and {place} lacks most of its notes. '
                "Give that folder, or leave the casebook's name out."
            )
    book = lore.casebook(name)
    if not Ledger(book).header() and (len(book) or book.schema.features):
        raise InputError(f'Casebook "{name}" holds other cases than a garden\'s. Choose another name.')
    if places.get(name) not in (None, place):
        Ledger(book).note(left=places[name])
    Ledger(book).note(folder=place)
    for other in places:
        if places[other] == place and other != book.name:
            ledgers[other].note(folder=None)
    return book


def _warn_of_new(place: str, name: str, ledgers: dict[str, Ledger]) -> None:
    """Only where someone may well expect the history of another casebook."""
    for other, each in ledgers.items():
        header = each.header()
        if (home := header.get("folder")) and (header.get("left") == place or PurePath(place).is_relative_to(home)):
            _log.warning('%s starts afresh as "%s". The history is in "%s", for %s.', place, name, other, home)


def _most_alike(folder: str, gardens: dict[str, Ledger]) -> str | None:
    """The garden of whose notes the folder has the largest share, if that is at least half."""
    if not gardens:
        return None
    paths, digests = folders.listing(folder, all_notes=True).stamps, set()
    for path in paths:
        with suppress(OSError):
            digests.add(ledger.digest(folders.content(folder, path)))
    shares = {}
    for name, each in gardens.items():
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
