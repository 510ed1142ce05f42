"""Which steps to follow.

Plans that did not fail vote for a course, which is a plan's actions alone. The winner is then repaired: steps that
fail on such cases are dropped, and each of the rest is given to an agent who is available and does it well.
"""
