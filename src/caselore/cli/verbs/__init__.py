"""The verbs, in small groups. Each parses its arguments, calls a casebook and presents the answer."""
