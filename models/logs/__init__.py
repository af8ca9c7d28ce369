"""Event logs and item files, as people keep them. Only this package uses DuckDB."""
