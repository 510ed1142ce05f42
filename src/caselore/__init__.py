"""Experience memory for agents: what was tried on each problem, how it turned out, and what that means for the next."""

from caselore.attempts import Attempt
from caselore.casebook import Casebook
from caselore.cases.errors import CaseloreError, InputError, NotFoundError, StoreError
from caselore.cases.features import Category, Date, Feature, Number, Paths, Sequence, Set, Text, Vector
from caselore.cases.records import Case, Feedback, Outcome, Step
from caselore.cases.results import Entry, Match, Retrieval
from caselore.cases.schema import Schema
from caselore.lore import Lore, open
from caselore.reuse.adapt.changes import PlanChange
from caselore.reuse.adapt.plan import Plan
from caselore.reuse.calibrate import Calibration
from caselore.reuse.route.decision import Routing
from caselore.revise.evaluation import Evaluation
from caselore.revise.rules import RuleChange
from caselore.revise.signals import Signal
from caselore.revise.tuning import Tuning

__all__ = [
    "Attempt",
    "Calibration",
    "Case",
    "Casebook",
    "CaseloreError",
    "Category",
    "Date",
    "Entry",
    "Evaluation",
    "Feature",
    "Feedback",
    "InputError",
    "Lore",
    "Match",
    "NotFoundError",
    "Number",
    "Outcome",
    "Paths",
    "Plan",
    "PlanChange",
    "Retrieval",
    "Routing",
    "RuleChange",
    "Schema",
    "Sequence",
    "Set",
    "Signal",
    "Step",
    "StoreError",
    "Text",
    "Tuning",
    "Vector",
    "open",
]
