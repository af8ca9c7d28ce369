import torch

from benchmarks import logs


def test_both_sizes_are_read_whole():
    small, large = logs.run(torch.device("cpu"), quick=True)
    assert (small["events"], large["events"]) == (1_000, 10_000)
    assert "seconds_ratio" in large and "seconds_ratio" not in small
