"""What counting knows of a candidate.

From a log alone: `Popularity`, and the `Neighbours` of the history's items. From a log and then from the
store: `LiveCounters`, which keeps `counters` and reads the `sources` from them.
"""
