"""The work behind the release commands: stored data as a log, experiments, and scoring in bulk."""
