"""Whoever reviewed most in the 90 days before a change, whatever it touches."""

from collections import Counter
from datetime import datetime, timedelta


class Suggester:
    def __init__(self):
        self.changes = {}

    def learn(self, changes):
        self.changes |= {change["id"]: change for change in changes}

    def suggest(self, change):
        start, counts = datetime.fromisoformat(change["created_at"]) - timedelta(days=90), Counter()
        for past in reversed(self.changes.values()):
            if datetime.fromisoformat(past["closed_at"]) < start:
                break
            counts.update(past["reviewers"])
        return [name for name, _ in counts.most_common() if name != change.get("author")]
