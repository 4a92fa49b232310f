"""Runs attacks on any number of rows, in compiled batches."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import keras
import numpy as np
from keras import ops, tree
from scipy import special

from keras_mixcal.calibration.inputs import ROW_SUM_TOLERANCE, as_class_ids, require_count
from keras_mixcal.errors import InputError, MaskedGradientWarning
from keras_mixcal.progress import report_progress
from keras_mixcal.robustness.attacks.attack import Attack, Search, first_results, require_attack
from keras_mixcal.robustness.attacks.backends import Function, compiled, uses_xla
from keras_mixcal.robustness.attacks.ball import require_inside
from keras_mixcal.robustness.attacks.target import Target, Weights
from keras_mixcal.robustness.rows import gather, joined, take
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

    def gradient_faults(self, attack: Attack, total: int) -> dict[str, str]:
        """Return a sentence for each fault of the gradient on 1% or more of `total` rows."""
        if not all(search.uses_gradient for search in attack.searches()):
            return {}  # the survivors have also withstood an attack that needs none
        faults = {
            "zero, as when a model is saturated or rounds its input": self.flat_gradient,
            "NaN or infinite": self.non_finite_gradient,
        }
        return {
            fault: f"On {rows.sum():,} of {total:,} rows the gradient was {fault}, so the attack "
            "could not follow it. They count as robust, and may not be: go by the strong attack."
            for fault, rows in faults.items()
            if rows.sum() >= total / 100
        }


def warn_of_masking(sentences: Iterable[str], stacklevel: int) -> None:
    """Give a `MaskedGradientWarning` for each sentence. `stacklevel` counts from the caller."""
    for sentence in sentences:
        warnings.warn(sentence, MaskedGradientWarning, stacklevel=stacklevel + 1)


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
        self._xla = uses_xla(model, jit_compile)
        self._compile = functools.partial(compiled, model=model, xla=self._xla)
        self._predict = self._compile(lambda weights, rows, _: self._target.logits(rows, weights))
        self._loops: dict[Search, list[Function]] = {}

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
        inputs, y, _ = gather(x, y)
        centre = attack.attacked_part(inputs)
        if centre.dtype.kind not in "biuf" or centre.ndim < 2:
            raise InputError(
                "An attack needs numbers of shape (rows, …), with at least one axis after the "
                f"rows. Received: {centre.dtype}, {centre.shape}"
            )
        require_inside(centre, attack.value_range)
        attack.require_eps_in_range(centre.shape[1:])
        centre = centre.astype(np.float32)
        inputs = tree.map_structure(_single_precision, attack.with_attacked_part(inputs, centre))
        labels, correct = self._score(inputs, y)
        results = first_results(centre.copy(), labels, ~correct)
        for search in attack.searches() if attack.eps > 0 else ():
            self._search(search, inputs, results, reports_progress)
        survived = ~results["fooled"]
        faulty = (results[key] & survived for key in ("flat", "not_finite"))
        return Outcome(results["adversarial"], correct, survived, *faulty)

    def check(self, attack: Attack, x: Nested, y: np.ndarray) -> np.ndarray:
        """Raise unless the attack suits the labelled arrays, and return which rows are right."""
        attack.require_eps_in_range(attack.attacked_part(x).shape[1:])
        return self.run(replace(attack, eps=0.0), x, y).correct

    def _score(self, inputs: Nested, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = self.logits(inputs)
        log_sums = np.abs(special.logsumexp(logits, axis=1))
        is_one_unit = not logits[:, 0].any()
        if self._target.is_unchecked and not is_one_unit and log_sums.max() > ROW_SUM_TOLERANCE:
            raise InputError(
                "The model's outputs were taken for probabilities, but do not sum to 1. "
                "If they are logits, pass `from_logits=True`."
            )
        labels = as_class_ids(y, logits.shape[1], "y").astype(np.int32)
        return labels, (logits.argmax(axis=1) == labels) & ~np.isnan(logits).any(axis=1)

    def _search(self, search: Search, inputs: Nested, results: Nested, reports: bool) -> None:
        """Make every run of one search, on the rows that need it, and update `results` there."""
        stage = f"{search.title} at ε = {search.eps:.4g}"
        together = _BATCHES_TOGETHER * self._batch_size
        for restart, plan in enumerate(search.plans(results["adversarial"].shape[1:])):
            changes_all = restart == 0 and not search.stops_when_fooled
            rows = np.flatnonzero(changes_all | ~results["fooled"])
            for done in range(0, len(rows), together):
                group = rows[done : done + together]
                for moves in self._walk(search, plan, inputs, results, group):
                    if reports:
                        report_progress(stage, done + len(group) * moves / search.moves, len(rows))

    def _walk(
        self, search: Search, plan: Nested, inputs: Nested, results: Nested, rows: np.ndarray
    ) -> Iterator[int]:
        """Run the loop on some rows, and yield the number of moves made as it goes."""
        begin, advance, record = self._loop_of(search)
        inputs = take(inputs, rows)
        state = {**take(results, rows), "walk": self._in_batches(begin, inputs, plan)}
        for first in range(0, search.moves, search.moves_per_call):
            yield first
            span = np.array([first, min(first + search.moves_per_call, search.moves)], np.int32)
            state = self._in_batches(advance, (inputs, state), (plan, span))
            if search.stops_when_fooled:
                _write(results, rows, state)
                rows, inputs, state = take((rows, inputs, state), ~state["fooled"])
                if not len(rows):
                    break
        else:
            logits = self.logits(search.with_attacked_part(inputs, state["walk"]["point"]))
            _write(results, rows, self._in_batches(record, (state, logits), ()))
        yield search.moves

    def _loop_of(self, search: Search) -> list[Function]:
        """Return the loop's three parts, compiled once for every ε and seed."""

        def advance(weights: Weights, rows: Nested, shared: Nested) -> Nested:
            classify = functools.partial(self._target.logits, weights=weights)
            return search.advance(classify, *rows, *shared)

        kind = replace(search, eps=0.0, seed=0, restarts=1)
        if kind not in self._loops:
            self._loops[kind] = [
                self._compile(lambda weights, rows, plan: search.begin(rows, plan)),
                self._compile(advance),
                self._compile(lambda weights, rows, _: search.record(*rows)),
            ]
        return self._loops[kind]

    def _in_batches(self, function: Function, rows: Nested, shared: Nested) -> Nested:
        total = len(tree.flatten(rows)[0])
        # XLA compiles anew for each batch size, so it gets only three.
        xla_sizes = (self._batch_size // 16, self._batch_size // 4, self._batch_size)
        parts = []
        for start in range(0, total, self._batch_size):
            size = min(self._batch_size, total - start)
            padded = next(n for n in xla_sizes if n >= size) if self._xla else size
            batch = take(rows, start + np.minimum(np.arange(padded), size - 1))
            outputs = tree.map_structure(ops.convert_to_numpy, function(batch, shared))
            parts.append(take(outputs, slice(size)))
        return joined(parts)


def _write(results: Nested, rows: np.ndarray, state: Nested) -> None:
    for key, values in results.items():
        values[rows] = state[key]


def _single_precision(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype in (np.float64, np.uint8) else array
