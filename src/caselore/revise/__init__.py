"""Learning from outcomes: tuning, evaluation and rules."""
