"""Training on an event log, to predict which item comes next. `run` has the steps."""
