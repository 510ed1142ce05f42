"""The feature type for labelled graphs, and the Weisfeiler-Lehman subtree kernel."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise
from typing import Any, ClassVar

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.cases.features.base import CERTAIN, UNKNOWN_NOTATION, UNSUITED, Feature, Traits
from caselore.cases.features.measures import OverlapMeasure
from caselore.cases.literals import Notation, read_json, split_items
from caselore.cases.validation import token

_MAX_NODES, _MAX_EDGES, _MAX_ITERATIONS = 10_000, 50_000, 10
_ARROW = re.compile(r"-{0,2}>|→")
_FORM = 'a graph is a mapping such as {"nodes": {"1": "start", "2": "end"}, "edges": [["1", "2"]]}'

# Each node's label by its id, and each edge's source, target and label.
_Structure = tuple[dict[str, str], list[tuple[str, str, str]]]


@dataclass(frozen=True, kw_only=True)
class Graph(Feature):
    """Labelled nodes and edges, compared by the cosine of their Weisfeiler-Lehman subtree patterns.

    A value has "nodes" and "edges". The nodes are a mapping of ids to labels, or a list of labels that are their own
    ids, and may be left out. An edge is `[source, target]` or `[source, target, label]`. The node-link form of
    NetworkX is read too, with each "label". Ids do not count, so graphs that differ only in them score 1.

    Args:
        weight: How much the feature counts beside the others.
        iterations: How many steps from each node its patterns reach. With 0, only the nodes' labels count.
        directed: Whether an edge's direction counts. It never does in a value that says `"directed": false`.

    Examples:
        >>> chain = {"edges": [["fetch", "build"], ["build", "test"]]}
        >>> round(Graph().similarity(chain, {"edges": [["fetch", "build"], ["build", "ship"]]}), 2)
        0.33
    """

    traits: ClassVar[Traits] = Traits(long=True, filterable=False, hint="edges such as a > b, b > c")
    iterations: int = 2
    directed: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "iterations", validation.integer(self.iterations, "iterations", 0, _MAX_ITERATIONS))
        object.__setattr__(self, "directed", validation.boolean(self.directed, "directed"))

    def check(self, value: Any) -> None:
        _structure(value)

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        if (structured := read_json(text)) is not None:
            return {"edges": structured} if isinstance(structured, list) else structured
        chains = [[label.strip() for label in _ARROW.split(chain)] for chain in split_items(text, ";,\n")]
        if text[0] in "[{" or not all(label for chain in chains for label in chain):
            raise InputError(f'{quote(text)} is neither JSON nor edges such as "a > b, b > c".')
        nodes = list(dict.fromkeys(label for chain in chains for label in chain))
        return {"nodes": nodes, "edges": [list(edge) for chain in chains for edge in pairwise(chain)]}

    def patterns(self, value: Any) -> Counter[str]:
        """How often each subtree pattern occurs: a node's label, then that with its neighbours' labels, and so on."""
        labels, edges = _structure(value)
        neighbours: dict[str, list[tuple[str, str]]] = {node: [] for node in labels}
        # NetworkX writes the edges of an undirected graph either way round.
        is_directed = self.directed and value.get("directed") is not False
        for source, target, label in edges:
            neighbours[source].append((f">{label}", target))
            neighbours[target].append((f"{'<' if is_directed else '>'}{label}", source))
        counts = Counter(f"0 {label}" for label in labels.values())
        for _ in range(self.iterations):
            labels = {
                node: _digest([label, sorted((edge, labels[other]) for edge, other in neighbours[node])])
                for node, label in labels.items()
            }
            counts.update(labels.values())
        return counts

    def similarity(self, query: Any, case: Any) -> float:
        ours, theirs = self.patterns(query), self.patterns(case)
        shared = sum(count * theirs[pattern] for pattern, count in ours.items())
        return min(1.0, shared / math.sqrt(squared_norm(ours) * squared_norm(theirs)))

    def _measure(self) -> OverlapMeasure:
        return OverlapMeasure(self.patterns, cosine=True)

    def _replacing(self, stored: Feature) -> "Graph":
        if isinstance(stored, Graph) and (stored.iterations, stored.directed) != (self.iterations, self.directed):
            raise InputError(
                f"is stored with iterations={stored.iterations} and directed={stored.directed}, which are fixed."
            )
        return self

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        return CERTAIN if sample and all(map(cls._is_own_mapping, sample)) else UNSUITED

    @classmethod
    def _is_own_mapping(cls, value: Any) -> bool:
        """It has nodes and edges, or nothing but a list of pairs as its edges."""
        if type(value) is not dict or type(edges := value.get("edges", value.get("links"))) is not list:
            return False
        return "nodes" in value or (len(value) == 1 and all(type(edge) is list for edge in edges))


def squared_norm(counts: Mapping[str, int]) -> int:
    return sum(count * count for count in counts.values())


def _digest(pattern: Any) -> str:
    return blake2b(validation.encode_json(pattern), digest_size=8).hexdigest()


def _structure(value: Any) -> _Structure:
    if type(value) is not dict:
        raise InputError(f"{_FORM}, not {quote(value)}.")
    nodes, edges = value.get("nodes") or [], value.get("edges", value.get("links")) or []
    if not isinstance(nodes, list | dict) or type(edges) is not list or not (nodes or edges):
        raise InputError(f"{_FORM}, with at least one node, not {quote(value)}.")
    if len(nodes) > _MAX_NODES or len(edges) > _MAX_EDGES:
        raise InputError(f"a graph may have at most {_MAX_NODES:,} nodes and {_MAX_EDGES:,} edges.")
    if isinstance(nodes, dict):
        labels = {node: _label(node, label) for node, label in nodes.items()}
    else:
        labels = {_node_id(node.get("id") if type(node) is dict else node): _label(node, node) for node in nodes}
    read_edges = []
    for edge in edges:
        ends = [edge.get("source"), edge.get("target"), edge.get("label")] if type(edge) is dict else edge
        if type(ends) is not list or len(ends) not in (2, 3):
            raise InputError(f"an edge is [source, target] or [source, target, label], not {quote(edge)}.")
        for end in ends[:2]:
            if _node_id(end) not in labels:
                if nodes:
                    raise InputError(f"an edge ends at {quote(end)}, which is not among the nodes.")
                labels[_node_id(end)] = token(end)
        read_edges.append((_node_id(ends[0]), _node_id(ends[1]), token(ends[2] if len(ends) == 3 else None)))
    return labels, read_edges


def _node_id(node: Any) -> str:
    """As text, since the keys of a JSON object are text even where the edges have numbers."""
    if node is None or isinstance(node, list | dict):
        raise InputError(f"a node's id is one text or number, not {quote(node)}.")
    return str(node)


def _label(node: Any, label: Any) -> str:
    if type(label) is dict:
        label = label.get("label", label.get("id", node))
    return token(label)
