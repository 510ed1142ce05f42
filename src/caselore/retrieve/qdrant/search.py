"""Asking Qdrant for the cases that one answer needs."""

from collections.abc import Mapping
from typing import Any, cast

from qdrant_client import models

from caselore.cases import tokenize
from caselore.cases.features import (
    CosineMeasure,
    Feature,
    KeywordMeasure,
    LabelMeasure,
    OverlapMeasure,
    Text,
    measure_of,
)
from caselore.cases.query import Query, weight_shares
from caselore.retain import vectors
from caselore.retain.books import Session, job_settings
from caselore.retrieve.columns import texts
from caselore.retrieve.embedders import Embedders, same_model
from caselore.retrieve.index import Need, Pool
from caselore.retrieve.qdrant import ledger, payloads, points, sketches
from caselore.retrieve.qdrant.client import SPARSE, Collection
from caselore.retrieve.qdrant.ledger import Statistics
from caselore.retrieve.qdrant.points import Layout, dense_name
from caselore.retrieve.view import Weights

# How many cases one search draws, and how many more a job gets as a sample of the whole.
CANDIDATES, SAMPLE = 200, 1000
# How far down each of several vectors' lists Qdrant looks when it adds up their scores.
_DEPTH = 5
_MOST_SEARCHES = 8
_MOST_AGENTS, _EACH_AGENT = 50, 20


class Search:
    """The searches for one query."""

    def __init__(
        self, collection: Collection, session: Session, query: Query, counts: Statistics, embedders: Embedders
    ) -> None:
        self._collection, self._session, self._query = collection, session, query
        self._counts, self._embedders = counts, embedders
        self._schema = session.settings.schema
        counts.fetch((name, _tokens_to_count(self._schema.parts[name], value)) for name, value in query.parts.items())

    def slots(self, layout: Layout, epoch: int, need: Need) -> list[int]:
        """The candidates, and for a job that needs the overall record a sample as well."""
        query = self._query
        origin = None if query.origin is None else self._session.find([query.origin]).get(query.origin)
        visible, found = payloads.visible(query, layout.keys, epoch, origin), set[int]()
        sampled, everything = set[str | None](), False
        for label, tuning in self._searches(need):
            among = models.Filter(must=[*visible, *([payloads.marked(label)] if label else [])])
            limit = max(CANDIDATES, 2 * need.k, tuning.get("k", 0))
            searches = self._vectors(layout, tuning.get("weights"), among, limit)
            near = self._collection.nearest(searches, limit) if searches else []
            found.update(near)
            if len(near) < limit and label != points.HELPED:
                # The others resemble the query in nothing, and such ties go to the newer case.
                newest = self._collection.first(among, limit, payloads.CREATED)
                found.update(list(dict.fromkeys(near + newest))[:limit])
                everything = label is None and len(newest) < limit
            if need.pools and label not in sampled and not everything:
                # Only the first search is about the whole casebook. The others make up for what is rare in it.
                found.update(sample := self._collection.first(among, CANDIDATES if sampled else SAMPLE))
                everything = label is None and len(sample) < SAMPLE and not sampled
                sampled.add(label)
            if everything:
                break
        for agent in need.agents[:_MOST_AGENTS]:
            # For a busy agent these are in the sample already. One that has done little would seem to have no record.
            among = models.Filter(must=[*visible, payloads.marked(points.by_agent(agent))])
            found.update(self._collection.first(among, _EACH_AGENT))
        return sorted(found)

    def _searches(self, need: Need) -> list[tuple[str | None, Mapping[str, Any]]]:
        """For each search, what its cases must have, and its tuned settings."""
        if need.pools is None:
            return [(None, {}), *([(points.HELPED, {})] if need.feedback else [])]
        settings = self._session.settings
        searches: list[tuple[str | None, Mapping[str, Any]]] = []
        for pool in need.pools(settings):
            key = pool.tuning_key
            search = _label(pool), job_settings(key, settings.tuning[key]) if key and key in settings.tuning else {}
            if search not in searches:
                searches.append(search)
        return searches[:_MOST_SEARCHES]

    def _vectors(
        self, layout: Layout, weights: Weights, among: models.Filter, limit: int
    ) -> list[tuple[float, models.Prefetch]]:
        sketched, asked = [], list[tuple[float, str, Any]]()
        for name, share in weight_shares(self._query.parts, self._schema, weights).items():
            feature, value = self._schema.parts[name], self._query.parts[name]
            if not share:
                continue
            if isinstance(measure_of(feature), CosineMeasure):
                asked += [(share, dense_name(name), points.unit(value))] if name in layout.dense else []
                continue
            if name in layout.dense and has_enough_vectors(self._counts, name):
                embedder = self._embedders.of(name, cast(Text, feature))
                if same_model(embedder.fingerprint, vectors.model(self._session, name)):
                    embedding_share = share * texts.EMBEDDING_WEIGHT
                    asked.append((embedding_share, dense_name(name), [embedder.query(value).sum(axis=0).tolist()]))
                    share -= embedding_share
            sketched.append((name, share, sketches.of_query(feature, value, self._counts.rarity(name))))
        if (sparse := sketches.vector(sketched, is_query=True)).indices:
            asked.append((1.0, SPARSE, sparse))
        return [
            (weight, models.Prefetch(query=vector, using=using, filter=among, limit=_DEPTH * limit))
            for weight, using, vector in asked
        ]


def has_enough_vectors(counts: Statistics, name: str) -> bool:
    have, cases = counts.embedded(name)
    return have >= max(1, texts.MIN_EMBEDDED_SHARE * cases)


def _label(pool: Pool) -> str | None:
    """The keyword that the points of a pool's cases carry."""
    if pool.agent is not None:
        return points.by_agent(pool.agent)
    if pool.result is not None:
        return points.with_result(pool.result)
    return {"outcome": points.TRIED, "plan": points.PLANNED, None: None}[pool.having]


def _tokens_to_count(feature: Feature, value: Any) -> Any:
    """The tokens of a query's part whose counts matter."""
    measure = measure_of(feature)
    if isinstance(measure, KeywordMeasure):
        return tokenize.bag_of_words(value).telling()
    if isinstance(measure, LabelMeasure):
        return measure.likes(value)
    return ledger.counted_tokens(feature, value) if isinstance(measure, OverlapMeasure) and measure.rarity_power else ()
