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
from keras_mixcal.robustness.attacks import backends, loop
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
        survived: Whether it was classified right throughout.
        flat_gradient: Whether it survived after a gradient that was zero everywhere.
        non_finite_gradient: Whether it survived after a gradient with NaN or infinity.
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
    """Attacks one model. It compiles each kind of attack once, for every ε and later weights.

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
        self._xla = backends.current().uses_xla(model, jit_compile)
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
        inputs = tree.map_structure(
            _single_precision, loop.with_attacked_part(inputs, attack, centre)
        )
        labels, correct = self._score(inputs, y)
        faults = {key: np.zeros_like(correct) for key in ("flat", "not_finite")}
        found = {"kept": centre.copy(), "fooled": ~correct, **faults}
        for number, (search, restart) in enumerate(attack.passes() if attack.eps else ()):
            changes_all = number == 0 and not search.stops_when_fooled
            rows = np.flatnonzero(changes_all | ~found["fooled"])
            self._run_pass(search, restart, inputs, labels, found, rows, reports_progress)
        survived = ~found["fooled"]
        faulty = (found[key] & survived for key in faults)
        return Outcome(found["kept"], correct, survived, *faulty)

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
        inputs: Nested,
        labels: np.ndarray,
        found: dict[str, np.ndarray],
        rows: np.ndarray,
        reports_progress: bool,
    ) -> None:
        """Run one search on `rows`, and write what it finds into `found`."""
        plan = loop.make_plan(search, restart, found["kept"].shape[1:])
        plan = tree.map_structure(ops.convert_to_tensor, plan)
        start, advance, record = self._loop_of(search)
        stage = f"{search.title} at ε = {search.eps:.4g}"
        together = _BATCHES_TOGETHER * self._batch_size
        for done in range(0, len(rows), together):
            left = group = rows[done : done + together]
            own = take((inputs, labels), left)
            state = self._in_batches(start, (own, found["fooled"][left]), plan)
            for first in range(0, search.moves, search.moves_per_call):
                if reports_progress:
                    report_progress(stage, done + len(group) * first / search.moves, len(rows))
                span = np.array([first, min(first + search.moves_per_call, search.moves)], np.int32)
                state = self._in_batches(advance, (own, state), (plan, span))
                if search.stops_when_fooled:
                    _write(found, left, state)
                    left, own, state = take((left, own, state), ~state["fooled"])
                    if not len(left):
                        break
            else:
                last = loop.with_attacked_part(own[0], search, state["search"]["point"])
                _write(found, left, self._in_batches(record, (own, state, self.logits(last)), plan))
            if reports_progress:
                report_progress(stage, done + len(group), len(rows))

    def _loop_of(self, search: Search) -> list[Callable[..., Nested]]:
        """The loop's three parts. Each takes the rows' inputs and labels first."""

        def start(weights: Weights, rows: Nested, plan: Nested) -> Nested:
            return loop.Loop(search, plan, *rows[0]).start(rows[1])

        def advance(weights: Weights, rows: Nested, shared: Nested) -> Nested:
            plan, span = shared
            return loop.Loop(search, plan, *rows[0]).advance(
                rows[1], lambda x: self._target.logits(x, weights), span[0], span[1]
            )

        def record(weights: Weights, rows: Nested, plan: Nested) -> Nested:
            return loop.Loop(search, plan, *rows[0]).record(*rows[1:])

        kind = replace(search, eps=0.0, seed=0, restarts=1)
        if kind not in self._loops:
            self._loops[kind] = [self._compile(part) for part in (start, advance, record)]
        return self._loops[kind]

    def _compile(self, function: Callable[..., Nested]) -> Callable[..., Nested]:
        return backends.current().compiled(function, self._target.model, self._xla)

    def _in_batches(self, function: Callable[..., Nested], rows: Nested, shared: Nested) -> Nested:
        total, parts = count(rows), []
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
    x = loop.attacked_part(inputs, attack)
    if x.dtype.kind not in "biuf" or x.ndim < 2:
        raise InputError(
            "An attack needs numbers of shape (rows, …), with at least one axis after the rows. "
            f"Received: {x.dtype}, {x.shape}"
        )
    require_inside(x, attack.value_range)
    attack.require_eps_in_range(x.shape[1:])
    return x.astype(np.float32)


def _write(found: dict[str, np.ndarray], rows: np.ndarray, state: Nested) -> None:
    for key, values in found.items():
        values[rows] = state[key] if key == "kept" else values[rows] | state[key]


def _single_precision(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype in (np.float64, np.uint8) else array
