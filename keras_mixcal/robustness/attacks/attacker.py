"""Runs attacks on any number of rows, in compiled batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import keras
import numpy as np
from keras import ops, tree
from scipy import special

from keras_mixcal.calibration.inputs import ROW_SUM_TOLERANCE, as_class_ids, require_count
from keras_mixcal.errors import InputError
from keras_mixcal.progress import report_progress
from keras_mixcal.robustness.attacks import backends
from keras_mixcal.robustness.attacks.attack import Attack, Search, require_attack
from keras_mixcal.robustness.attacks.ball import require_inside
from keras_mixcal.robustness.attacks.target import Target, Weights
from keras_mixcal.robustness.rows import count, gather, joined, take
from keras_mixcal.tensor_types import Nested

_BATCHES_TOGETHER = 8  # their survivors share batches; more would only take more memory


@dataclass(frozen=True, eq=False)
class Outcome:
    """What an attack did to each row.

    Attributes:
        adversarial: The changed input, as float32. It is misclassified wherever the attack won.
        correct: Whether the row was classified right before the attack.
        survived: Whether the row was classified right throughout.
        flat_gradient: Whether the row survived after a gradient that was zero everywhere.
        non_finite_gradient: Whether the row survived after a gradient with NaN or infinity.
    """

    adversarial: np.ndarray
    correct: np.ndarray
    survived: np.ndarray
    flat_gradient: np.ndarray
    non_finite_gradient: np.ndarray

    @property
    def accuracy(self) -> float:
        """The robust accuracy."""
        return float(self.survived.mean())


class Attacker:
    """Attacks one model, and compiles each kind of attack once, for every ε and later weights.

    Args:
        model: Any Keras classifier, wrapper or calibrated model. No variable of it is changed.
        from_logits: As for `mixcal.calibrate`.
        batch_size: The rows in one pass.
        jit_compile: Whether TensorFlow uses XLA. By default it does on a GPU. JAX always does, and
            torch runs eagerly.

    Examples:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
        >>> base.set_weights([np.eye(2)])
        >>> x, y = np.array([[0.9, 0.1], [0.6, 0.4]]), [0, 0]
        >>> Attacker(base).run(mixcal.robustness.PGD(0.2, (0, 1)), x, y).survived.tolist()
        [True, False]
    """

    def __init__(
        self,
        model: keras.Model,
        *,
        from_logits: bool | None = None,
        batch_size: int = 128,
        jit_compile: bool | str = "auto",
    ) -> None:
        require_count(batch_size, "batch_size")
        self._target = Target(model, from_logits)
        self._batch_size = batch_size
        self._xla = backends.uses_xla(model, jit_compile)
        self._predict = self._compile(lambda weights, rows, _: self._target.logits(rows, weights))
        self._loops: dict[Search, list[Callable[..., Nested]]] = {}

    def logits(self, x: Nested) -> np.ndarray:
        """Return the logits that attacks see: those of the model, without any temperature."""
        return self._in_batches(self._predict, tree.map_structure(_single_precision, x), ())

    def run(
        self, attack: Attack, x: Nested, y: Nested = None, *, reports_progress: bool = False
    ) -> Outcome:
        """Attack labelled rows: arrays, or batches of (x, y), which are read into memory.

        With `reports_progress`, each search is a stage for `progress.report_progress`.
        """
        require_attack(attack)
        inputs, y = gather(x, y)
        centre = _checked_centre(inputs, attack)
        inputs = tree.map_structure(_single_precision, attack.with_attacked_part(inputs, centre))
        labels, correct = self._score(inputs, y)
        faults = {key: np.zeros_like(correct) for key in ("flat", "not_finite")}
        results = {"adversarial": centre.copy(), "fooled": ~correct, **faults}
        passes = attack.passes() if attack.eps > 0 else ()
        for number, (search, restart) in enumerate(passes):
            changes_all = number == 0 and not search.stops_when_fooled
            rows = np.flatnonzero(changes_all | ~results["fooled"])
            self._run_pass(search, restart, (inputs, labels), results, rows, reports_progress)
        survived = ~results["fooled"]
        faulty = (results[key] & survived for key in faults)
        return Outcome(results["adversarial"], correct, survived, *faulty)

    def _score(self, inputs: Nested, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = self.logits(inputs)
        log_sums = np.abs(special.logsumexp(logits, axis=1))
        is_one_unit = not logits[:, 0].any()
        if (
            self._target.ends_in_unchecked_probabilities
            and not is_one_unit
            and log_sums.max() > ROW_SUM_TOLERANCE
        ):
            raise InputError(
                "The model's outputs were taken for probabilities, but do not sum to 1. "
                "If they are logits, pass `from_logits=True`."
            )
        labels = as_class_ids(y, logits.shape[1], "y").astype(np.int32)
        return labels, (logits.argmax(axis=1) == labels) & ~np.isnan(logits).any(axis=1)

    def _run_pass(
        self,
        search: Search,
        restart: int,
        labelled: tuple[Nested, np.ndarray],
        results: dict[str, np.ndarray],
        rows: np.ndarray,
        reports_progress: bool,
    ) -> None:
        """Run one search on `rows` of the labelled inputs, and update `results` there."""
        plan = search.plan_of_run(restart, results["adversarial"].shape[1:])
        start, advance, record = self._loop_of(search)
        stage = f"{search.title} at ε = {search.eps:.4g}"
        together = _BATCHES_TOGETHER * self._batch_size
        for done in range(0, len(rows), together):
            left = group = rows[done : done + together]
            batch = take(labelled, left)
            state = self._in_batches(start, (batch, results["fooled"][left]), plan)
            for first in range(0, search.moves, search.moves_per_call):
                if reports_progress:
                    report_progress(stage, done + len(group) * first / search.moves, len(rows))
                span = np.array([first, min(first + search.moves_per_call, search.moves)], np.int32)
                state = self._in_batches(advance, (batch, state), (plan, span))
                if search.stops_when_fooled:
                    _write(results, left, state)
                    left, batch, state = take((left, batch, state), ~state["fooled"])
                    if not len(left):
                        break
            else:
                last = search.with_attacked_part(batch[0], state["walk"]["point"])
                state = self._in_batches(record, (batch, state, self.logits(last)), plan)
                _write(results, left, state)
            if reports_progress:
                report_progress(stage, done + len(group), len(rows))

    def _loop_of(self, search: Search) -> list[Callable[..., Nested]]:
        """Return the loop's three parts, compiled once for every ε and seed."""

        def start(weights: Weights, rows: Nested, plan: Nested) -> Nested:
            batch, fooled = rows
            return search.loop(plan, *batch).start(fooled)

        def advance(weights: Weights, rows: Nested, shared: Nested) -> Nested:
            (inputs, labels), state = rows
            plan, span = shared

            def logits_at(point: Nested) -> Nested:
                return self._target.logits(search.with_attacked_part(inputs, point), weights)

            return search.loop(plan, inputs, labels).advance(state, logits_at, span[0], span[1])

        def record(weights: Weights, rows: Nested, plan: Nested) -> Nested:
            batch, state, logits = rows
            return search.loop(plan, *batch).record(state, logits)

        kind = replace(search, eps=0.0, seed=0, restarts=1)
        if kind not in self._loops:
            self._loops[kind] = [self._compile(part) for part in (start, advance, record)]
        return self._loops[kind]

    def _compile(self, function: Callable[..., Nested]) -> Callable[..., Nested]:
        return backends.compiled(function, self._target.model, self._xla)

    def _in_batches(self, function: Callable[..., Nested], rows: Nested, shared: Nested) -> Nested:
        total = count(rows)
        parts = []
        for start in range(0, total, self._batch_size):
            size = min(self._batch_size, total - start)
            batch = take(rows, start + np.minimum(np.arange(self._padded(size)), size - 1))
            outputs = tree.map_structure(ops.convert_to_numpy, function(batch, shared))
            parts.append(take(outputs, slice(size)))
        return joined(parts)

    def _padded(self, size: int) -> int:
        """XLA compiles anew for each batch size, so it gets only three."""
        sizes = (self._batch_size // 16, self._batch_size // 4, self._batch_size)
        return next(padded for padded in sizes if padded >= size) if self._xla else size


def _checked_centre(inputs: Nested, attack: Attack) -> np.ndarray:
    x = attack.attacked_part(inputs)
    if x.dtype.kind not in "biuf" or x.ndim < 2:
        raise InputError(
            "An attack needs numbers of shape (rows, …), with at least one axis after the rows. "
            f"Received: {x.dtype}, {x.shape}"
        )
    require_inside(x, attack.value_range)
    attack.require_eps_in_range(x.shape[1:])
    return x.astype(np.float32)


def _write(results: dict[str, np.ndarray], rows: np.ndarray, state: Nested) -> None:
    results["adversarial"][rows] = state["adversarial"]
    for key in ("fooled", "flat", "not_finite"):
        results[key][rows] |= state[key]


def _single_precision(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype in (np.float64, np.uint8) else array
