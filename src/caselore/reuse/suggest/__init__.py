"""The job `suggest`: which past solution fits a new problem, how sure that is, and what to ask to be surer."""
