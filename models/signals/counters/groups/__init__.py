"""The signals that live counters give, in groups. A group is one module, listed in `reading`, with:

- `names(layout)`, which lists its signals;
- `read(out, state, fixed, visit)`, which fills `out` [candidates, signals] in that order, in compiled code.
"""
