"""The job `route`: who should take a problem.

Success, and each result such as cost, is modelled as a sum of four terms:

    outcome = pooled mean + the case's difficulty + the agent's ability + their interaction

`abilities` estimates each agent's ability over the whole casebook. `model` fits difficulty and interaction, and
`forecast` applies them to a query's neighbours, along a result's `trend`. `assignment` finds who usually takes such
work, and `escalation` what a failure says of the next try. `policy` chooses from all these, and `router`
gives the answer, whose fields are in `decision`.

Every term is in the outcome's own units, so for success an easy case has a positive "difficulty" term.
"""
