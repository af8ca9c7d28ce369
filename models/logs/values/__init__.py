"""What a cell means: an id, a list or a time."""
