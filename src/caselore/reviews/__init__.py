"""Advice on a code change from the changes before it: precedents, history, risk and reviewers."""

from caselore.reviews.advice import Advice, History, Owner, Precedent, Record, Reviewer
from caselore.reviews.reviews import Reviews
from caselore.reviews.tuning import Tuning

__all__ = ["Advice", "History", "Owner", "Precedent", "Record", "Reviewer", "Reviews", "Tuning"]
