"""The verbs, a module for each task. Each verb is followed by the functions that make its answer readable."""
