"""Applying rules."""

import os
from dataclasses import replace
from itertools import islice
from typing import Any

from caselore.cases import values
from caselore.cases.errors import InputError
from caselore.cases.interchange import Status
from caselore.cases.times import from_micros
from caselore.retain import versions
from caselore.retain.books import Book, Session
from caselore.retain.state import State
from caselore.retain.store import among
from caselore.revise.rules import language, log
from caselore.revise.rules.log import Logged, RuleChange
from caselore.revise.rules.planning import Run


def revise(stored: Book, rules: Any, dry_run: bool) -> list[RuleChange]:
    dry_run = values.flag(dry_run, "dry_run")
    if rules is None and (rules := State(stored).get("rules")) is None:
        raise InputError(
            f'{stored.label} has no stored rules. Give some, or keep them in state["rules"], '
            "as caselore revise RULES --store does."
        )
    given = list(islice(values.items(rules, "The rules"), language.MOST_RULES + 1))
    # Planned outside the write lock, so that writers wait only for the changes themselves.
    with stored.reading() as session:
        run = Run(session, language.parse(given, session))
    if dry_run or not run.changes:
        return [each.change for each in run.changes]
    with stored.writing() as session:
        if _is_stale(run, session):
            run = Run(session, language.parse(given, session))
        return [_apply(session, each) for each in run.changes]


def _is_stale(run: Run, session: Session) -> bool:
    sql = "SELECT slot FROM cases WHERE book = ? AND seq <= ? AND slot IN ({})"
    untouched = {slot for (slot,) in among(session.tx, sql, (session.book, run.seq), sorted(run.relied_on))}
    return untouched != run.relied_on or session.settings.schema != run.schema


def _apply(session: Session, planned: Logged) -> RuleChange:
    change = replace(planned.change, id=os.urandom(6).hex(), at=from_micros(session.now))
    if planned.feature is None:
        status = Status(change.after["status"], change.reason, change.after["superseded_by"])
        versions.change_status(session, change.case_id, status)
    else:
        versions.set_feature(session, planned.slot, planned.feature, change.after[planned.feature])
    log.append(session, planned._replace(change=change))
    return change
