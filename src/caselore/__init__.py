"""Experience memory for agents: what was tried on each problem, how it turned out, and what that means for the next."""

from caselore.attempts import Attempt, Run, Savings
from caselore.casebook import Casebook
from caselore.cases.errors import CaseloreError, InputError, MissingExtraError, NotFoundError, StoreError
from caselore.cases.features import (
    Category,
    Date,
    Feature,
    Graph,
    Location,
    Number,
    Ordinal,
    Paths,
    Sequence,
    Series,
    Set,
    Taxonomy,
    Text,
    Traits,
    Vector,
)
from caselore.cases.frames import to_frame
from caselore.cases.records import Case, Feedback, Outcome, Step
from caselore.cases.results import Entry, Match, Part, Retrieval
from caselore.cases.schema import Schema
from caselore.lore import Lore, open
from caselore.reuse.adapt.changes import PlanChange
from caselore.reuse.adapt.continuation import NextStep
from caselore.reuse.adapt.plan import Plan
from caselore.reuse.calibrate import Calibration, Stat
from caselore.reuse.explain import Explanation
from caselore.reuse.lessons import Lesson
from caselore.reuse.neighbours import Tuned
from caselore.reuse.route.decision import Option, Routing
from caselore.reuse.suggest.questions import Question
from caselore.reuse.suggest.suggestion import Choice, Suggestion
from caselore.revise.evaluation import Evaluation
from caselore.revise.rules import RuleChange
from caselore.revise.signals import Cited, Signal, Usage
from caselore.revise.tuning import Tuning

__all__ = [
    "Attempt",
    "Calibration",
    "Case",
    "Casebook",
    "CaseloreError",
    "Category",
    "Choice",
    "Cited",
    "Date",
    "Entry",
    "Evaluation",
    "Explanation",
    "Feature",
    "Feedback",
    "Graph",
    "InputError",
    "Lesson",
    "Location",
    "Lore",
    "Match",
    "MissingExtraError",
    "NextStep",
    "NotFoundError",
    "Number",
    "Option",
    "Ordinal",
    "Outcome",
    "Part",
    "Paths",
    "Plan",
    "PlanChange",
    "Question",
    "Retrieval",
    "Routing",
    "RuleChange",
    "Run",
    "Savings",
    "Schema",
    "Sequence",
    "Series",
    "Set",
    "Signal",
    "Stat",
    "Step",
    "StoreError",
    "Suggestion",
    "Taxonomy",
    "Text",
    "Traits",
    "Tuned",
    "Tuning",
    "Usage",
    "Vector",
    "open",
    "to_frame",
]
