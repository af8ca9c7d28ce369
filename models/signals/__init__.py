"""What is known of a candidate.

`sources` give the head its signals, and `retriever` narrows the catalogue. The rest is what they count with.
"""
