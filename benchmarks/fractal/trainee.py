"""One side of the training race with the first release. It runs in either tree, so it watches through torch.

It prints where jagrank came from, and runs the command line that it was given. For each line of input it lets
that take a few steps, and prints the events that they learned from in a second.
"""

import os
import runpy
import sys
import time
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from jagrank import models

STEPS_A_TURN = 8


class Turns:
    def __init__(self) -> None:
        self._out, sys.stdout = sys.stdout, sys.stderr
        self._steps, self._events, self._started = 0, 0, 0.0

    def say(self, line: object) -> None:
        print(line, file=self._out, flush=True)

    def count_events(self, module: torch.nn.Module, _: Any, result: Any) -> None:
        if type(module).__name__ == "EventEmbedding" and torch.is_grad_enabled():
            self._events += len(result.values)

    def end_step(self, *_: Any) -> None:
        if self._steps % STEPS_A_TURN == 0:
            if self._steps:
                self.say(self._events / (time.perf_counter() - self._started))
            if not sys.stdin.readline():
                os._exit(0)  # the race is over, and the model is of no use
            self._events, self._started = 0, time.perf_counter()
        self._steps += 1


if __name__ == "__main__":
    turns = Turns()
    turns.say(models.__file__)
    register_module_forward_hook(turns.count_events)
    register_optimizer_step_post_hook(turns.end_step)
    runpy.run_module("jagrank.service", run_name="__main__")
