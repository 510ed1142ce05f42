"""The operations of Hortora's engine over a `Garden`. Internal: these names are for caselore's own interfaces."""

from caselore.garden.hortora.entries import detail, hit
from caselore.garden.hortora.issues import Recorded
from caselore.garden.hortora.profiles import Profiles
from caselore.garden.hortora.provenance import provenance, provenance_stats, record_provenance, reverse_provenance
from caselore.garden.hortora.ratings import record_feedback, record_outcome, report, unretrieved
from caselore.garden.hortora.searching import search

__all__ = [
    "Profiles",
    "Recorded",
    "detail",
    "hit",
    "provenance",
    "provenance_stats",
    "record_feedback",
    "record_outcome",
    "record_provenance",
    "report",
    "reverse_provenance",
    "search",
    "unretrieved",
]
