"""From a log's rows to slates: what was shown together, and what came of it."""
