"""Counts in bounded memory, which come out the same in any order of arrival. `state` holds and updates them."""
