"""Estimates how long a run that is under way will still take."""

import statistics
import time
from collections.abc import Callable

from keras_mixcal.experiments.fit.plan import RunPlan

_PREDICTION_COST = 1 / 3  # of training on a row
EPOCH_OVERHEAD = 0.1  # seconds to start the batches again, and to write a small checkpoint
_COMPILES_AT_THE_END = 1.5  # copying, predicting and reporting, in first steps


class TimeLeft:
    """A clock for steps and epochs. The first of each also compiles, and is left out.

    Args:
        plan: Gives the sizes of the parts.
        epochs: Of the whole run.
        steps: In one epoch.
        clock: Gives the seconds.
    """

    def __init__(
        self, plan: RunPlan, epochs: int, steps: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._epochs, self._steps, self._clock = epochs, steps, clock
        self._every = plan.settings.validate_every or 1
        train, validation, test = map(len, plan.dataset.parts)
        self._validation_cost = _PREDICTION_COST * validation / train
        self._scoring_cost = _PREDICTION_COST * (validation + test) / train
        self._tracks_test = plan.settings.track_test
        self._first: tuple[float, float, float] | None = None
        self._later: dict[bool, list[float]] = {False: [], True: []}
        self.begin_epoch()

    def begin_epoch(self) -> None:
        """Start the clock."""
        self._began, self._step_ends = self._clock(), dict[int, float]()

    def end_step(self, step: int) -> None:
        """Note the time."""
        self._step_ends[step] = self._clock()

    def end_epoch(self, epoch: int, is_validated: bool) -> float | None:
        """Return the seconds until the report is written, or None while nothing tells."""
        now = self._clock()
        if self._first is None:
            self._first = self._of_first_epoch(now)
        else:
            self._later[is_validated].append(now - self._began)
        compiling, training, validating = self._first
        plain = statistics.fmean(self._later[False][-10:] or [0])
        validated = statistics.fmean(self._later[True][-10:] or [0])
        if self._tracks_test:
            training *= 1 + self._scoring_cost
        plain = plain or validated / (1 + self._validation_cost) or training
        if not plain:
            return None
        validated = validated or plain + validating
        left = range(epoch + 2, self._epochs + 1)
        validations = sum(number % self._every == 0 or number == self._epochs for number in left)
        end = _COMPILES_AT_THE_END * compiling + self._scoring_cost * plain
        return validations * validated + (len(left) - validations) * plain + end

    def _of_first_epoch(self, now: float) -> tuple[float, float, float]:
        """Return the time to compile, and the times of a later epoch's steps and validation."""
        ends = sorted(self._step_ends.items())
        # A short last batch may be compiled too.
        steady = ends[:-1] if len(ends) > 2 else ends
        if len(steady) < 2:
            return now - self._began, 0.0, 0.0
        (first, started), (last, ended) = steady[len(steady) // 4], steady[-1]
        a_step = (ended - started) / (last - first)
        training = a_step * self._steps
        compiling = max(ends[0][1] - self._began - a_step * (ends[0][0] + 1), 0.0)
        return (
            compiling,
            training,
            min(now - ends[-1][1], self._validation_cost * training + EPOCH_OVERHEAD),
        )
