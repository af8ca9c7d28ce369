"""Log warnings about traffic that spoils rankings without failing them. Each comes once, until it mends."""

import logging
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...models.signals.sources.features import SENT, Features

_WINDOW_CANDIDATES = 1_000
_ODD_SHARE = 0.2  # of a feature's values
_SILENT_SECONDS, _SILENT_RANKINGS = 600, 100
_NAMED_ACTIONS, _NAMED_CHARACTERS = 100, 60
_log = logging.getLogger(__name__)


class UnknownCandidates:
    def __init__(self) -> None:
        self._candidates, self._unknown, self._warned = 0, 0, False

    def ranked(self, candidates: int, unknown: int) -> None:
        self._candidates += candidates
        self._unknown += unknown
        if self._candidates < _WINDOW_CANDIDATES:
            return
        share = self._unknown / self._candidates
        if share > 0.5 and not self._warned:
            _log.warning(
                "Most candidates are unknown to the model: %d of the last %d. "
                "Check their ids, and that impressions are reported, or retrain",
                self._unknown,
                self._candidates,
            )
        # A share that hovers around half should not warn again and again.
        self._candidates, self._unknown, self._warned = 0, 0, share > (0.25 if self._warned else 0.5)


class UnknownActions:
    def __init__(self) -> None:
        self.total, self._named = 0, set[str]()

    def met(self, spellings: Sequence[str], known: Sequence[str]) -> None:
        if not known:  # a version that was trained with no actions ignores them all, and none is a slip
            return
        for action in filter(str.strip, spellings):
            self.total += 1
            if (name := action[:_NAMED_CHARACTERS]) not in self._named and len(self._named) < _NAMED_ACTIONS:
                self._named.add(name)
                _log.warning("The action %r is unknown to the model, which knows %s", name, ", ".join(known))


class FeatureArrivals:
    """Request features that stop arriving, or leave the range that they had in training."""

    def __init__(self) -> None:
        self.totals, self._warned = Counter[tuple[str, str]](), set[tuple[str, str]]()  # by feature and state

    def arrived(self, source: Features, coded: np.ndarray) -> None:
        source.note_arrival(coded)
        if source.arrivals[0, SENT] < _WINDOW_CANDIDATES:
            return
        for (name, _, always_given), (sent, missing, outside) in zip(
            source.features, source.arrivals.tolist(), strict=True
        ):
            self.totals[name, "sent"] += sent
            for state, count in ("missing", missing * always_given), ("out_of_range", outside):
                self.totals[name, state] += count
                if count <= _ODD_SHARE * sent:
                    self._warned.discard((name, state))
                elif (name, state) not in self._warned:
                    self._warned.add((name, state))
                    odd = state.replace("_", " ")
                    _log.warning(
                        "Unlike in training, the feature %r is %s for %d of the last %d candidates",
                        name,
                        odd,
                        count,
                        sent,
                    )
        source.arrivals[:] = 0


class MissingImpressions:
    """Counts from the first ranking since the last impression, so a quiet night is no cause."""

    def __init__(self) -> None:
        self._last_impression, self._since, self._rankings, self._warned = 0.0, 0.0, 0, False

    def ranked(self, last_impression: float) -> None:
        now = time.monotonic()
        if last_impression != self._last_impression:
            self._last_impression, self._since, self._rankings, self._warned = last_impression, now, 0, False
        self._rankings += 1
        if not self._warned and self._rankings >= _SILENT_RANKINGS and now - self._since >= _SILENT_SECONDS:
            self._warned = True
            _log.warning(
                "No impressions have arrived during the last %d rankings, over %d s, so the counters are "
                "going stale. Report what is shown to POST /v1/impressions",
                self._rankings,
                now - self._since,
            )
