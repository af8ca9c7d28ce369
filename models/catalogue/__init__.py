"""Which items there are: `Vocabulary` maps their ids to table rows, and `search` finds them by name."""
