"""From a request to its reply: `Resolver` finds the rows, `Scorer` scores batches, `ItemWriter` writes."""
