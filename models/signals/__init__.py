"""What counting knows of a candidate: `Popularity`, and the `Neighbours` of the history's items."""
