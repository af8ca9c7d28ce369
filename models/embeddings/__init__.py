"""Item vectors: where they live, and how a batch gets the ones it needs."""
