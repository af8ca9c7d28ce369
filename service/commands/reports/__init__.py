"""A version's stored evaluation, for people to read."""
