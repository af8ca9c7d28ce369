"""From a path or a table to rows: its parts, its format, and where its header is."""
