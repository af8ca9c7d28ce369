"""What a version learns to predict. Only this package knows which task a log or a version has.

`next_item` draws its slates from the retriever, and `outcomes` takes those that were shown. Each has a
`training`, which finishes a run; a `trial`, which measures versions on later data; and an `update`.
"""
