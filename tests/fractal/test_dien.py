import numpy as np
import pytest
import torch

from jagrank.kernels import Jagged, fractal
from jagrank.models.events import NO_TIME
from jagrank.models.networks.architectures import build_network
from jagrank.models.networks.dien import RECENT_EVENTS
from jagrank.models.networks.history import Events, pack_histories
from jagrank.models.networks.network import Prefixes
from jagrank.models.networks.settings import Settings

from .compare import assert_matches_interpreter, assert_same, nested

WIDTH = 4
LONG = RECENT_EVENTS + 3


@pytest.fixture
def network():
    return build_network(Settings("dien", WIDTH)).double().eval()


def encode(network, rows, *histories, every_event):
    items = np.concatenate(histories)
    events = Events(items, np.zeros_like(items), np.full_like(items, NO_TIME))
    packed = pack_histories(events, np.array([len(history) for history in histories]), rows.device)
    return network.encode(rows, packed, every_event=every_event)


def score(network, memory, users, lengths, candidates):
    """Candidate c is scored against prefix c."""
    lengths = torch.tensor(lengths)
    return network.score(memory, candidates, Prefixes(users, 0 * lengths, lengths, torch.arange(len(users))))


def test_its_programs_match_the_interpreter(network):
    events, candidates = nested([LONG, 2, 1], shape=[WIDTH]), nested([3, 0, 1], shape=[WIDTH])
    seen, weights = candidates.with_values(torch.tensor([LONG, 2, 2, 1])), list(network.parameters())
    assert_matches_interpreter(network.extract, [events], weights)
    assert_matches_interpreter(network.evolve, [events, candidates, seen], weights)


def test_the_first_gru_is_torchs(network):
    ours, theirs = network.extractor, torch.nn.GRU(WIDTH, WIDTH).double()
    # Torch's update gate keeps the old state where ours takes the new one.
    gates = torch.cat([ours.reset.weight, -ours.update.weight])
    theirs.weight_ih_l0.data = torch.cat([gates[:, :WIDTH], ours.read.weight]).detach()
    theirs.weight_hh_l0.data = torch.cat([gates[:, WIDTH:], ours.recall.weight]).detach()
    theirs.bias_ih_l0.data = torch.cat([ours.reset.bias, -ours.update.bias, ours.read.bias]).detach()
    theirs.bias_hh_l0.data.zero_()
    events = nested([5], shape=[WIDTH])
    assert_same(fractal.interpret(network.extract.function)(events).values, theirs(events.values)[0])


def test_a_prefix_in_training_scores_as_that_history_does_in_serving(network):
    rows, history = torch.randn(LONG, WIDTH, dtype=torch.float64), np.arange(LONG)
    lengths, items = [1, 7, LONG - 1], rows[:3]

    def in_training():
        users, memory = encode(network, rows, history, history[:2], every_event=True)
        return score(network, memory, users[[n - 1 for n in lengths]], lengths, Jagged(items, [0, 3, 3]))

    assert not in_training()[:, 1].any()
    torch.nn.init.normal_(network.term.weight)
    users, memory = encode(network, rows, *(history[:n] for n in lengths), every_event=False)
    in_serving = score(network, memory, users, lengths, Jagged(items, [0, 1, 2, 3]))
    assert in_serving[:, 1].all()
    assert_same(in_training(), in_serving)
