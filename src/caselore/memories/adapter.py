"""What the adapters share: their extra, and the names they use in another product's storage."""

from importlib.util import find_spec
from uuid import UUID, uuid5

from caselore.cases import validation
from caselore.cases.errors import missing_extra

_ROOT = UUID("6f1d0c3e-58a4-4b7d-9c21-e0b7a94d3f62")


class Adapter:
    def __init__(self, module: str, extra: str, namespace: str) -> None:
        if find_spec(module) is None:
            raise missing_extra("This text memory", extra)
        self._namespace = uuid5(_ROOT, validation.name(namespace, "namespace"))

    def _group(self, scope: str) -> str:
        return f"caselore-{uuid5(self._namespace, scope).hex}"

    def _key(self, scope: str, id: str) -> str:
        """Safe in any filter, where a case id such as "*" is not."""
        return str(uuid5(uuid5(self._namespace, scope), id))
