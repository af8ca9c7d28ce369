"""Counts in bounded memory, the same in any order of arrival. `state` holds and updates them."""
