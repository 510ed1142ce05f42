"""Named stacks, so that a search need not spell out its versions."""

from caselore import InputError, NotFoundError
from caselore.cases.errors import shown
from caselore.garden import freshness
from caselore.garden.garden import Garden

_PREFIX = "hortora.profile:"


class Profiles:
    def __init__(self, garden: Garden) -> None:
        self._state = garden.book.state

    def names(self) -> list[str]:
        return [key.removeprefix(_PREFIX) for key in self._state if key.startswith(_PREFIX)]

    def get(self, name: str) -> str:
        if (stack := self._state.get(_key(name))) is None:
            known = ", ".join(map(repr, self.names())) or "none"
            raise NotFoundError(
                f"There is no profile {shown(name)}; the garden has {known:.200}. Store one with caselore profile."
            )
        return str(stack)

    def put(self, name: str, stack: str) -> None:
        if not isinstance(stack, str) or not stack.strip():
            raise InputError(f'A profile needs a stack such as "quarkus:3.36.1|jdk:26.0.2", not {shown(stack)}.')
        # Refused now, or it would fail every search that uses it.
        freshness.discount(stack)
        self._state[_key(name)] = stack.strip()

    def delete(self, name: str) -> bool:
        """Say whether there was such a profile."""
        return self._state.pop(_key(name), None) is not None


def _key(name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"A profile's name must be text, not {shown(name)}.")
    return _PREFIX + name.strip()
