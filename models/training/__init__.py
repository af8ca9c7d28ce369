"""From an event log to a model version."""
