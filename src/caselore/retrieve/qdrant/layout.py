"""The vectors that a schema calls for, and which changes of schema mean building the collection again."""

from typing import NamedTuple

from qdrant_client import models

from caselore.cases.features import Vector
from caselore.cases.schema import Schema
from caselore.cases.values import token
from caselore.retain import vectors
from caselore.retain.books import Session
from caselore.retrieve.columns import is_embedded
from caselore.retrieve.qdrant import sketches
from caselore.retrieve.qdrant.payloads import mark

# Raise this when points, sketches or `cases/words.py` change, so that collections are rebuilt.
_FORMAT = 1
_BEST_PASSAGE = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)


def dense_name(part: str) -> str:
    return f"v{mark(part)}"


class Layout(NamedTuple):
    """`dense` is by part. `shapes` has a digest for each part, and one for the collection as a whole."""

    schema: Schema
    dense: dict[str, models.VectorParams]
    shapes: dict[str, str]

    @classmethod
    def of(cls, session: Session) -> "Layout":
        schema, dense, whole = session.settings.schema, {}, [str(_FORMAT)]
        for name, feature in sorted(schema.parts.items()):
            if type(feature) is Vector and feature.dimensions:
                dense[name] = models.VectorParams(
                    size=feature.dimensions, distance=models.Distance.COSINE, on_disk=True
                )
                whole += [name, str(feature.dimensions)]
            elif is_embedded(feature) and (model := vectors.model(session, name)) is not None:
                dense[name] = models.VectorParams(
                    size=len(model), distance=models.Distance.COSINE, on_disk=True, multivector_config=_BEST_PASSAGE
                )
                whole += [name, model.tobytes().hex()]
        shapes = {mark(name): mark(token(sketches.shape(feature))) for name, feature in schema.parts.items()}
        return cls(schema, dense, shapes | {"": mark(*whole)})

    def extends(self, shapes: dict[str, str]) -> bool:
        """Whether points made for `shapes` still hold. No old case has a new feature, so adding one changes none."""
        return shapes.items() <= self.shapes.items()
