"""The signals of an impression version. A source is one module, listed in `reading`, with two functions:

- `names(layout)` lists its signals;
- `read(out, state, fixed, visit)` fills `out` [candidates, signals] in that order, in compiled code.
"""
