"""Who should take a problem.

An outcome is modelled as the pooled mean, plus how hard such cases are, plus the agent's ability, plus how far the
agent departs from that on such cases. Results such as cost are modelled the same way as success.
"""
