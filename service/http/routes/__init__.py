"""The HTTP routes, a module for each group. `bodies` and `replies` are their pydantic models."""
