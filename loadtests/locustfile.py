"""Replays histories against /v1/rank, and checks every reply.

    locust -f loadtests/locustfile.py --headless [--log FILE]

Without --headless, Locust's UI starts the run. Either way it stops by itself.
"""

import json
import logging
import random
import sys
from argparse import ArgumentParser
from typing import Any

import gevent
from locust import FastHttpUser, events, task
from locust.env import Environment
from traffic import Body, fault_in, rank_requests

from jagrank.models import InputError
from jagrank.models.logs.options import LogOptions

_COLUMN_FLAGS = ("user_col", "item_col", "time_col", "action_col", "time_format")
_requests: list[tuple[Body, str]] = []


@events.init_command_line_parser.add_listener
def add_flags(parser: ArgumentParser) -> None:
    parser.set_defaults(num_users=16, spawn_rate=16, run_time=30, web_host="127.0.0.1", only_summary=True)

    def flag(name: str, text: str, **rules: Any) -> None:
        parser.add_argument(f"--{name.replace('_', '-')}", help=text, include_in_web_ui=False, **rules)

    flag("log", "The event log to replay. By default, the demo's simulated shop.", env_var="LOCUST_LOG")
    flag("candidates", "In each request; 0 ranks the whole catalogue.", type=int, default=100)
    flag("api_key", "The server's key.", env_var="JAGRANK_API_KEY", is_secret=True)
    for name in _COLUMN_FLAGS:
        flag(name, "As for `jagrank train`.")


@events.init.add_listener
def encode_requests(environment: Environment, **_: Any) -> None:
    flags: Any = environment.parsed_options
    options = LogOptions(**{name: getattr(flags, name) for name in _COLUMN_FLAGS})
    try:
        bodies = rank_requests(flags.log, flags.candidates, options)
    except InputError as error:
        sys.exit(f"Error: {error}")
    _requests.extend((body, json.dumps(body)) for body in bodies)
    gevent.get_hub().loop.update_now()  # or the time spent reading would count as run time


@events.quitting.add_listener
def fail_if_unanswered(environment: Environment, **_: Any) -> None:
    """A server that hangs gives Locust no failure to count."""
    flags: Any = environment.parsed_options
    if flags.headless and not flags.worker and not environment.stats.total.num_requests:
        logging.error("No request was answered.")
        environment.process_exit_code = 1


class Caller(FastHttpUser):
    """Sends its next request as soon as the last is answered."""

    host = "http://127.0.0.1:8000"

    def on_start(self) -> None:
        key = getattr(self.environment.parsed_options, "api_key", None)
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"

    @task
    def rank(self) -> None:
        request, encoded = random.choice(_requests)
        with self.client.post("/v1/rank", data=encoded, headers=self._headers, catch_response=True) as reply:
            # Locust itself counts any other status as a failure.
            if reply.status_code == 200 and (fault := fault_in(reply.json(), request)):
                reply.failure(fault)
