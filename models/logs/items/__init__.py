"""A file of items or of users: ids, names, and any other columns as attributes."""

from .reader import read_items, read_users

__all__ = ["read_items", "read_users"]
