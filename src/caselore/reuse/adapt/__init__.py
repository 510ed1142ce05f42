"""The job `adapt`: which steps to follow.

Plans that did not fail vote for a sequence of actions (`consensus`). The winner is then repaired (`changes`): steps
that fail on such cases are dropped, and each of the rest is given to an agent who is available and does it well.
"""
