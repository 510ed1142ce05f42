"""The protocol that every job follows, and the registry of jobs.

A job is a kind of answer that is learned from neighbours. `tune` and `evaluate` work on any job through this
protocol. To add one, write a class that follows it and list it in `JOBS`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.retain.books import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import View
from caselore.reuse.adapt.job import AdaptJob
from caselore.reuse.calibrate.job import CalibrateJob
from caselore.reuse.holdout import NewBook, PastCase, Score, Split
from caselore.reuse.neighbours import Tuned
from caselore.reuse.route.job import RouteJob
from caselore.reuse.suggest.job import SuggestJob


class Job(Protocol):
    """One job, with the options that a call of `tune` or `evaluate` gave it.

    Attributes:
        name: What callers call it.
        options: Which of `result` and `costs` it takes.
        defaults: Its settings until it is tuned.
        k_candidates: The numbers of neighbours that tuning tries.
        baseline: The naive method that evaluation compares it with, in words.
        higher_is_better: Which way its scores run.
        result: What it predicts, for a job that takes that option. That part is left out of its queries.
        tuning_key: Where its tuned settings are stored.
        metric: What `score` measures, in words. `prepare` may change it.
        requirement: What `is_usable` asks, as words that complete "cases with …".
    """

    name: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    defaults: ClassVar[Tuned]
    k_candidates: ClassVar[tuple[int, ...]]
    baseline: ClassVar[str]
    higher_is_better: ClassVar[bool]
    result: str | None
    tuning_key: str
    metric: str
    requirement: str

    def __init__(self, settings: Settings, result: str | None, costs: Mapping[str, float] | None) -> None:
        """Check the options against the casebook's settings."""

    # Tuning, by leave-one-out inside the index.

    def eligible_rows(self, view: View) -> Array:
        """The mask of visible rows that have something to teach this job."""

    def loss_name(self, view: View) -> str:
        """What `losses` measures, in words."""

    def losses(self, view: View, sample: LeaveOneOut, tuned: Tuned) -> Array:
        """The loss on each probe, when it is predicted from its neighbours."""

    def neighbour_losses(self, view: View, sample: LeaveOneOut) -> Array:
        """For each probe and each of its neighbours, how misleading that neighbour alone would be."""

    # Evaluation, on held-out cases through the public API.

    def is_usable(self, past: PastCase) -> bool:
        """Whether the case has something to teach this job."""

    def targets(self, past: PastCase) -> Mapping[str, float | str]:
        """What the job predicts of this case, as amounts or labels by their names in words. No feature may leak it."""

    def prepare(self, history: Sequence[PastCase]) -> list[str]:
        """Settle how answers will be scored and return notes on it, or raise `InputError` if they cannot be."""

    def score(self, trained: Any, split: Split, new_book: NewBook) -> Iterable[Score]:
        """Predict the test cases with `trained`, a casebook of the training cases, and with the baseline."""

    def score_notes(self, scores: Sequence[Score]) -> list[str]:
        """What a reader should know about these scores."""


JOBS: Mapping[str, type[Job]] = {job.name: job for job in (RouteJob, CalibrateJob, AdaptJob, SuggestJob)}


def find_job(settings: Settings, name: str, result: str | None = None, costs: Mapping[str, float] | None = None) -> Job:
    """The named job with these options.

    Raises:
        InputError: If there is no such job, or an option is wrong or belongs to another job.
    """
    if validation.text(name, "job") not in JOBS:
        raise InputError(f"There is no job {quote(name)}. {did_you_mean(name, JOBS)}")
    for option, verb, is_given in (("costs", "belong", bool(costs)), ("result", "belongs", result is not None)):
        if is_given and option not in JOBS[name].options:
            owners = " or ".join(quote(job.name) for job in JOBS.values() if option in job.options)
            raise InputError(f"{option} {verb} to the job {owners}, not to {quote(name)}.")
    return JOBS[name](settings, result, costs)
