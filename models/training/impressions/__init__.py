"""Training on an impression log, to predict its labels. `run` has the steps."""
