"""The HTTP routes, a module for each group. `schemas` describes them for OpenAPI."""
