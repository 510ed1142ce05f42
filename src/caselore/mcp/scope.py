"""Which casebooks and which garden an MCP server offers to a caller, and which of them a call means."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from caselore import Casebook, InputError, Lore, NotFoundError
from caselore.cases.errors import closest_name, did_you_mean, quote
from caselore.garden import Garden
from caselore.garden.manifest import is_garden
from caselore.garden.watcher import Watcher
from caselore.mcp.protocol import Access

# How long a call waits for the folder to be read, which is well inside a client's patience.
SYNC_WAIT_SECONDS = 10
_FIRST_CASEBOOK = "cases"

CasebookName = Annotated[str | None, Field(description="The casebook. Needed only if there are several.")]
# Gives a tenant's watcher, or raises `NotFoundError` if the server's garden is not that tenant's.
WatcherOf = Callable[[Lore], Watcher]


class Scope:
    """What one server offers.

    The casebook that mirrors a garden is not offered as a casebook: a case stored there would be shown as a note,
    without its solution.

    Args:
        only: The one casebook to offer. By default, all of the caller's.
        watcher_of: Finds the caller's garden, if the server has one.
    """

    def __init__(self, only: str | None = None, watcher_of: WatcherOf | None = None) -> None:
        self._only, self.watcher_of = only, watcher_of

    def watcher(self, access: Access) -> Watcher | None:
        """The watcher of the caller's garden, if they have one."""
        with suppress(NotFoundError):
            return self.watcher_of(access.lore) if self.watcher_of else None
        return None

    def garden(self, access: Access) -> Garden:
        """The caller's garden. Raises `NotFoundError` if they have none."""
        if self.watcher_of is None:
            raise NotFoundError("This server has no folder of notes. Start it with --garden.")
        return self.watcher_of(access.lore).current(SYNC_WAIT_SECONDS)

    def names(self, access: Access) -> list[str]:
        """The casebooks that the caller can read."""
        own, mirrors = self._split(access)
        # A server without the garden's own tools has no other way to show its notes.
        return own if own or self.watcher_of else mirrors

    def book(self, access: Access, name: str | None) -> Casebook:
        """The casebook that a call means: the one that it names, or else the only one."""
        self._check_offered(name)
        names = self.names(access)
        if name in names or (name and not self.watcher_of and name in self._split(access)[1]):
            return access.lore.casebook(str(name))
        if not names:
            raise NotFoundError("Nothing is stored yet. Store cases with remember first.")
        return access.lore.casebook(_choose(name, names))

    def book_of_case(self, access: Access, case_id: str, name: str | None) -> Casebook | None:
        """The casebook that holds a case, or None. Among several, it need only be named if the id is in several."""
        self._check_offered(name)
        names = self.names(access)
        holders = [each for each in names if name in (None, each) and case_id in access.lore.casebook(each)]
        return access.lore.casebook(_choose(None, holders)) if holders else None

    def book_to_fill(self, access: Access, name: str | None) -> tuple[Casebook, bool]:
        """The casebook to store a case in, and whether this call created it."""
        self._check_offered(name)
        own, mirrors = self._split(access)
        name = name or self._only
        if name is None and not own:
            name = _FIRST_CASEBOOK if _FIRST_CASEBOOK not in mirrors else f"{_FIRST_CASEBOOK}-2"
        if name in mirrors:
            raise InputError(
                f"The casebook {quote(name)} mirrors a folder of notes, so it takes no cases. Name another."
            )
        # A near miss is refused, so that a misspelt name cannot split the memory in two.
        is_new = name is not None and name not in own and closest_name(name, own) is None
        return access.lore.casebook(str(name) if is_new else _choose(name, own)), is_new

    def _split(self, access: Access) -> tuple[list[str], list[str]]:
        """The names of the offered casebooks that hold cases, and of those that mirror a garden."""
        own: list[str] = []
        mirrors: list[str] = []
        for name in access.lore.casebooks():
            if self._only in (None, name):
                (mirrors if is_garden(access.lore.casebook(name)) else own).append(name)
        return own, mirrors

    def _check_offered(self, name: str | None) -> None:
        if name and self._only not in (None, name):
            raise NotFoundError(f"This server has only the casebook {quote(self._only)}. Leave out casebook.")


def _choose(name: str | None, names: list[str]) -> str:
    if not name and len(names) > 1:
        raise InputError(f"There are several casebooks, so give casebook. {did_you_mean(None, names)}")
    if name and name not in names:
        raise NotFoundError(f"There is no casebook {quote(name)}. {did_you_mean(name, names)}")
    return name or names[0]
