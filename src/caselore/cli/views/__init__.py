"""Answers as a person reads them. Rich is loaded only when one is drawn, so `--json` never pays for it."""
