"""Checking which job a caller means."""

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.retain.books import JOBS, Settings
from caselore.reuse import calibrate


def target(settings: Settings, job: str, result: str | None, costs: object = None) -> str | None:
    """Check a job's name, and give what it estimates. A casebook's only result need not be named."""
    if validation.text(job, "job") not in JOBS:
        raise InputError(f"There is no job {quote(job)}. {did_you_mean(job, JOBS)}")
    if costs and job != "route":
        raise InputError(f'costs belong to the job "route", not to {quote(job)}.')
    if job != "calibrate":
        if result is not None:
            raise InputError(f'result belongs to the job "calibrate", not to {quote(job)}.')
        return None
    if result is None and len(settings.results) == 1:
        return settings.results[0]
    if result is None or validation.text(result, "result") not in calibrate.targets(settings):
        problem = "Say which result to estimate." if result is None else f"There is no result {quote(result)}."
        raise InputError(f"{problem} {did_you_mean(result or '', calibrate.targets(settings))}")
    return result


def tuning_key(job: str, result: str | None) -> str:
    """Where the settings of a checked job and result are stored."""
    return job if result is None else calibrate.tuning_key(result)
