"""Keeping cases and their logs. The rules are written once, in SQL that every `Store` runs."""
