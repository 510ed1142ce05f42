"""Which cases need a maintainer's attention, and the logs that say so."""

from caselore.revise.curation.flagging import Signal, signals
from caselore.revise.curation.reports import Cited, Usage, citations, compact, feedback, usage

__all__ = ["Cited", "Signal", "Usage", "citations", "compact", "feedback", "signals", "usage"]
