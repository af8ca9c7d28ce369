"""Serving the transformer on a CPU: `FusedForward` runs it as one kernel, and caches encoded histories."""
