"""The job `route`: who should take a problem.

Success, and each result such as cost, is modelled as a sum of four terms:

    outcome = pooled mean + the case's difficulty + the agent's ability + their interaction

`abilities` estimates each agent's ability over the whole casebook. `model` estimates difficulty and interaction from
a query's neighbours. `decision` chooses the agent with the best utility, or explores by Thompson sampling.
Every term is in the outcome's own units, so for success an easy case has a positive "difficulty" term.
"""
