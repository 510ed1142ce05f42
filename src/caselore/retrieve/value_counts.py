"""How many cases have each value of a feature, a `meta` key, an agent or an action."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.retain import feed
from caselore.retain.books import Book, Session
from caselore.retrieve.arrays import Array
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.columns import MetaColumn, Population, column_for
from caselore.retrieve.log_columns import NO_AGENT

# Cases read from the store at a time.
_BATCH = 500


class Target(NamedTuple):
    """What is counted. `name` is that of a feature or a `meta` key."""

    source: Literal["feature", "meta", "meta_keys", "agent", "action"]
    name: str = ""


def resolve(session: Session, name: str) -> Target:
    """What a name refers to. As in a filter, a feature wins over a built-in name, which `case.<name>` reaches."""
    features, aliases = session.settings.schema.features, session.settings.schema.aliases
    asked = validation.text(name, "feature")
    name = aliases.get(asked, asked)
    if (feature := features.get(name)) is not None:
        if feature.traits.long:
            raise InputError(
                f"Feature {quote(name)} is a {feature.kind}, whose values are not counted. Read them with scan."
            )
        return Target("feature", name)
    if name.startswith("meta."):
        return Target("meta", name.removeprefix("meta."))
    if name == "case.meta":
        return Target("meta_keys")
    if name in ("agent", "case.agent"):
        return Target("agent")
    if name in ("action", "case.action"):
        return Target("action")
    if name in session.settings.results:
        raise InputError(
            f"{quote(name)} is a result, not a feature, so its values are not counted. calibrate estimates it."
        )
    if asked in aliases:
        raise InputError(f"{quote(asked)} stands for {quote(name)}, whose values are not counted. Read them with scan.")
    known = [*features, "agent", "action", "meta.<key>"]
    raise InputError(f"{session.label} has no feature {quote(name)}. {did_you_mean(name, known)}")


def from_index(index: ColumnarIndex, target: Target) -> dict[Any, int]:
    """The counts over the active cases, from an index that holds them all."""
    live = index.population.live.data
    if target.source == "feature":
        return _commonest_first(index.columns[target.name].value_counts(live) or ())
    if target.source == "meta":
        return _commonest_first(index.meta.value_counts(target.name, live))
    if target.source == "meta_keys":
        return _commonest_first(index.meta.key_counts(live))
    names = index.actions if target.source == "action" else index.step_agents
    codes, rows = names.postings.everything()
    tokens = names.vocabulary.tokens
    if target.source == "agent":
        tokens, codes, rows = _with_outcome_agents(index, tokens, codes, rows)
    counts = np.bincount(codes[live[rows]], minlength=len(tokens))
    return _commonest_first(zip(tokens, counts.tolist(), strict=True))


def _with_outcome_agents(
    index: ColumnarIndex, tokens: list[str], codes: Array, rows: Array
) -> tuple[list[str], Array, Array]:
    """Add the agents of outcomes to those of plan steps, keeping each pair of agent and case once."""
    log = index.outcomes
    code_of = {name: code for code, name in enumerate(dict.fromkeys([*tokens, *log.agent_names.tokens]))}
    recoded = np.array([code_of[name] for name in log.agent_names.tokens], np.int64)
    log_rows = index.current.data[log.slots.data]
    counted = log.in_force(None) & (log.agents.data != NO_AGENT) & (log_rows >= 0)
    width = max(len(index), 1)
    pairs = np.union1d(codes * width + rows, recoded[log.agents.data[counted]] * width + log_rows[counted])
    return list(code_of), *np.divmod(pairs, width)


class StoreCounts:
    """The counts for one target, for an index that holds no values. After a write, only its cases are read again."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._counts = Counter[Any]()
        self._reached: feed.Checkpoint | None = None
        self._feature: object = None

    def current(self, session: Session) -> dict[Any, int]:
        # Taken out meanwhile, so that counts interrupted halfway are not used again.
        reached, self._reached = self._reached, None
        feature = session.settings.schema.features.get(self._target.name)
        # What an erased case added cannot be read back, so erasing means counting again.
        if reached is None or not reached.is_continued_by(session) or feature != self._feature:
            reached, self._counts, self._feature = None, Counter(), feature
        now = feed.Checkpoint.of(session)
        if reached != now:
            for changed in feed.changed_slots(session, reached.seq if reached else 0, 0):
                for slots in _batches(changed):
                    self._counts.update(_count(session, self._target, slots, now))
                    if reached:
                        self._counts.subtract(_count(session, self._target, slots, reached))
        self._reached = now
        return _commonest_first(self._counts.items())


def with_hidden_cases(book: Book, name: str, active: Mapping[Any, int]) -> dict[Any, int]:
    """The counts over the `active` cases, plus those over the retired and superseded ones, which no index holds."""
    counts = Counter(active)
    with book.reading() as session:
        target, now = resolve(session, name), feed.Checkpoint.of(session)
        for slots in _batches(feed.hidden_slots(session)):
            counts.update(_count(session, target, slots, now, hidden=True))
    return _commonest_first(counts.items())


def _batches(slots: list[int]) -> Iterator[list[int]]:
    return (slots[start : start + _BATCH] for start in range(0, len(slots), _BATCH))


def _count(
    session: Session, target: Target, slots: Sequence[int], at: feed.Checkpoint, *, hidden: bool = False
) -> Counter[Any]:
    """Count these cases as they were at a checkpoint, through the same columns as the local index uses."""
    cases = feed.contents_at(session, slots, at, hidden=hidden)
    if target.source in ("agent", "action"):
        names = {slot: {step.get(target.source) for step in case.get("plan", ())} for slot, case in cases.items()}
        for slot, outcome in feed.outcomes_at(session, list(cases), at) if target.source == "agent" else ():
            names[slot].add(outcome.get("agent"))
        return Counter(name for of_case in names.values() for name in of_case if name is not None)
    everything = np.ones(len(cases), bool)
    if target.source in ("meta", "meta_keys"):
        meta = MetaColumn()
        meta.extend(0, [case.get("meta") for case in cases.values()])
        is_keys = target.source == "meta_keys"
        return _summed(meta.key_counts(everything) if is_keys else meta.value_counts(target.name, everything))
    population = Population()
    column = column_for(session.settings.schema.features[target.name], population)
    column.extend([case.get("features", {}).get(target.name) for case in cases.values()])
    return _summed(column.value_counts(everything) or ())


def _summed(pairs: Iterable[tuple[Any, int]]) -> Counter[Any]:
    counts = Counter[Any]()
    for value, count in pairs:
        # A list or a mapping cannot be a key, so it stands as its JSON.
        counts[validation.encode_json(value, canonical=True).decode() if isinstance(value, list | dict) else value] += (
            count
        )
    return counts


def _commonest_first(pairs: Iterable[tuple[Any, int]]) -> dict[Any, int]:
    """Ties go by value, so that every index and process gives one order."""
    present = [(value, count) for value, count in _summed(pairs).items() if count > 0]
    return dict(sorted(present, key=lambda pair: (-pair[1], isinstance(pair[0], str), pair[0])))
