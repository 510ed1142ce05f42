"""Running an evaluation."""

from collections.abc import Mapping, Sequence

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.reuse.route.decision import checked_costs
from caselore.revise.evaluation import splits
from caselore.revise.evaluation.books import Casebook, Scratch
from caselore.revise.evaluation.comparison import compared
from caselore.revise.evaluation.estimates import Estimates
from caselore.revise.evaluation.history import Past, sampled
from caselore.revise.evaluation.judge import Judge
from caselore.revise.evaluation.plans import Plans
from caselore.revise.evaluation.report import Evaluation
from caselore.revise.evaluation.routes import Routes
from caselore.revise.evaluation.splits import Split

_METHODS = {"replay": splits.replay, "folds": splits.folds}
_FEWEST_CASES = 20
_FEWEST_SCORED = 10
_FEWEST_TRAINING = 5


def evaluate(
    book: Casebook,
    scratch: Scratch,
    job: str,
    result: str | None,
    costs: Mapping[str, float] | None,
    method: str | None,
    tuned: bool,
) -> Evaluation:
    """`job`, `result` and whether `costs` belong have been checked by the caller."""
    if method is not None and validation.text(method, "method") not in _METHODS:
        raise InputError(f"There is no method {quote(method)}. {did_you_mean(method, _METHODS)}")
    schema, results = book.schema, book.results
    asked = checked_costs(costs, results)
    costs = {name: cost for name, cost in asked.items() if name in results}
    notes = [
        f"No outcome has the result {quote(name)}, so its cost was ignored." for name in asked if name not in costs
    ]
    routes = Routes(costs, schema, scratch) if job == "route" else None
    judge: Judge = routes or (Plans() if result is None else Estimates(result))

    history, count, hidden = sampled(book.scan(), book.changes(), judge.usable)
    if count < _FEWEST_CASES:
        raise InputError(
            f"Evaluating {quote(job)} needs {_FEWEST_CASES} active cases with {judge.needs}, "
            f"and this casebook has {count}. Record more first."
        )
    judge.prepare(history)
    notes += routes.unreported(history) if routes else []
    if hidden:
        notes.append(
            f"Retired and superseded cases were left out: {hidden:,} of {hidden + count:,}. "
            "If they were hidden for how they went, both scores are too good."
        )
    if unset := sorted({name for past in history for name in past.unset}):
        notes.append(
            f"Rules have set {', '.join(unset[:5])} from outcomes, so held-out cases were asked as they were before."
        )
    method, parts = _divided(history, judge, method, notes)
    blocks = []
    for split in parts:
        with scratch(schema) as trained:
            trained.retain_many(past.record() for past in split.train)
            if tuned:
                trained.tune(job, result, {name: costs[name] for name in costs if name in trained.results})
            blocks.append(list(judge.marks(trained, split)))
    if (scored := sum(map(len, blocks))) < _FEWEST_SCORED:
        raise InputError(
            f"Only {scored} held-out cases could be scored, and {_FEWEST_SCORED} are needed. Record more first."
        )
    if tuned:
        notes.append("The job is tuned, so it was tuned afresh on each training part.")
    if count > len(history):
        notes.append(f"A sample of {len(history):,} of the {count:,} cases was used; with them all it may do better.")
    return compared(job, result, method, judge, blocks, notes)


def _divided(history: Sequence[Past], judge: Judge, method: str | None, notes: list[str]) -> tuple[str, list[Split]]:
    """The method, and those of its splits that have enough to learn from."""
    chosen = method or ("replay" if splits.has_distinct_times(history) else "folds")
    parts = [split._replace(train=list(filter(judge.usable, split.train))) for split in _METHODS[chosen](history)]
    parts = [split for split in parts if len(split.train) >= _FEWEST_TRAINING]
    if sum(len(split.test) for split in parts) >= _FEWEST_SCORED:
        return chosen, parts
    cause = "Too few outcomes were known before later cases arrived"
    if method:
        raise InputError(f'{cause} for a replay. Give cases and outcomes their real times, or use the method "folds".')
    notes.append(f"{cause} for a replay, so folds were used.")
    return "folds", splits.folds(history)
