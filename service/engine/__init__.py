"""Running rankings: `Admission` lets them in, `Scheduler` batches them, `Versions` holds the live model."""
