"""Advice on a code change from the changes before it: precedents, history, risk and reviewers."""

from caselore.reviews.advice import Advice
from caselore.reviews.reviews import Reviews

__all__ = ["Advice", "Reviews"]
