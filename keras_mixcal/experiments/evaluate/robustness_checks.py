"""Turns the flags of `evaluate` into attacks, corruptions and a λ sweep for one model."""

import functools
import math
from typing import Any

import keras
import numpy as np

from keras_mixcal import robustness
from keras_mixcal.data import Split
from keras_mixcal.errors import InputError, MaskedGradientWarning, ignoring
from keras_mixcal.experiments.evaluate.model_under_test import ModelUnderTest
from keras_mixcal.experiments.evaluate.settings import ATTACK_OPTIONS, GENERATED, EvaluationSettings
from keras_mixcal.inference.lambdas import responds_to_lambda
from keras_mixcal.robustness import PGD, CorruptionSet, Findings
from keras_mixcal.robustness.attacks.ball import ValueRange, as_value_range, require_inside
from keras_mixcal.robustness.attacks.evaluation import plan_attacks
from keras_mixcal.robustness.corruptions.sets import OTHER_ORDER
from keras_mixcal.serving import CalibratedClassifier
from keras_mixcal.serving.model_file import mapped_pixels

# The λ-mixup paper's attack, in 255ths of the value range.
PAPER_EPS = (4, 6, 8)
PAPER_STEP = 2
_UNBOUNDED = (-math.inf, math.inf)


class RobustnessChecks:
    """The checks of one model. Faults of the settings raise now, before any slow work."""

    def __init__(self, tested: ModelUnderTest, settings: EvaluationSettings) -> None:
        self._tested = tested
        self._settings = settings
        self._test = tested.data.test
        self._seed = settings.seed or 0
        self._range = self._data_range() if settings.attack or settings.corruptions else None
        self._attack = self._attack_options() if settings.attack else None
        self._corruptions = self._open_corruptions() if settings.corruptions else None

    def findings(
        self, model: keras.Model, from_logits: bool | None, groups: np.ndarray | None = None
    ) -> list[Findings]:
        """Attack and corrupt the tested model, or another way for it to predict."""
        findings = []
        shared: dict[str, Any] = {"limit": self._settings.limit, "from_logits": from_logits}
        if self._attack is not None:
            with ignoring(MaskedGradientWarning):  # the findings hold them
                x, y = self._tested.test()
                attacks = robustness.evaluate_attacks(
                    model, x, y, groups=groups, **self._attack, **shared
                )
            findings.append(attacks.with_example_shape(self._test.inputs.shape[1:]))
        if self._corruptions is not None:
            validation = self._tested.validation()
            is_in_order = self._corruptions.follows_order_of(self._test.labels)
            corruptions = robustness.evaluate_corruptions(
                model,
                self._corruptions,
                preprocess=self._from_corrupted,
                validation_data=validation or self._tested.test(),
                num_bins=self._settings.num_bins,
                groups=groups if is_in_order else None,
                **shared,
            )
            if groups is not None and not is_in_order:
                corruptions = corruptions.with_warning(OTHER_ORDER)
            if validation is None and not isinstance(model, CalibratedClassifier):
                corruptions = corruptions.with_warning(
                    "For want of validation rows, the temperature used under corruptions was "
                    "fitted on the clean test rows."
                )
            findings.append(corruptions)
        return findings

    def sweep(self, groups: np.ndarray | None = None) -> list[Findings]:
        """Sweep the λ of a λ-mixup model, wherever corruptions or another λ are asked for."""
        tested, settings = self._tested, self._settings
        sets_lambda = any(text.strip().lower().startswith("lam") for text in settings.inference)
        if not (responds_to_lambda(tested.file.model) and (self._corruptions or sets_lambda)):
            return []
        rows = tested.data.validation
        corrupted = self._generated(rows, self._seed + 1) if rows and self._corruptions else None
        sweep = robustness.sweep_lambda(
            tested.file.model,
            *tested.test(),
            validation_data=tested.validation(),
            corruptions=self._corruptions,
            validation_corruptions=corrupted,
            preprocess=self._from_corrupted,
            from_logits=settings.from_logits,
            num_bins=settings.num_bins,
            groups=groups,
            validation_groups=rows.units() if rows else None,
            limit=settings.limit,
        )
        return [sweep]

    def _data_range(self) -> ValueRange | None:
        given, images = self._settings.value_range, self._test.inputs
        if given == _UNBOUNDED:
            return None
        known = given or self._tested.data.value_range
        if known is None:
            raise InputError(
                f"The values of {self._tested.source} are {images.dtype}, from {images.min():g} "
                f"to {images.max():g}, so their range is unknown. Pass it, such as "
                "`value_range=(0, 1)`, or `value_range=(-inf, inf)` if they have no bounds."
            )
        require_inside(images, as_value_range(known))
        return known

    def _attack_options(self) -> dict[str, Any]:
        settings = self._settings
        given = {name: getattr(settings, name) for name in ATTACK_OPTIONS}
        options = {name: value for name, value in given.items() if value is not None}
        bounds = None if self._range is None else self._tested.file.range_for(self._range)
        if bounds is not None and settings.norm != "l2":
            level = (bounds[1] - bounds[0]) / 255
            options.setdefault("eps", [levels * level for levels in PAPER_EPS])
            if settings.attack != "fgsm":
                steps = settings.steps or PGD.steps
                options.setdefault("step_size", functools.partial(_step_size, level, steps))
        elif "eps" not in options:
            raise InputError("The default ε is for L∞ within a value range. Pass `eps`.")
        options |= {"attack": settings.attack, "value_range": bounds, "seed": self._seed}
        largest, _ = plan_attacks(**options)[-1]
        largest.require_eps_in_range(self._test.inputs.shape[1:])
        return options

    def _open_corruptions(self) -> CorruptionSet:
        if self._range is None:
            raise InputError("Corruptions need the values of black and white as `value_range`.")
        source = str(self._settings.corruptions)
        if source == GENERATED:
            return self._generated(self._test, self._seed)
        stored = robustness.load_corruptions(source)
        model_ids = self._tested.model_ids
        if not 0 <= stored.labels.min() <= stored.labels.max() < len(model_ids):
            raise InputError(
                f"{stored.name} has labels from {stored.labels.min()} to {stored.labels.max()}, "
                f"and the test set {len(model_ids)} classes. Choose the corrupted copy of this "
                "test set."
            )
        stored.labels = model_ids[stored.labels]  # as the model's outputs, like the test set's
        stored.require_match(self._test.inputs, self._test.labels)
        return stored

    def _generated(self, rows: Split, seed: int) -> CorruptionSet:
        assert self._range is not None
        return robustness.GeneratedCorruptions(
            rows.inputs, rows.labels, value_range=self._range, seed=seed
        )

    def _from_corrupted(self, images: np.ndarray) -> np.ndarray:
        """A folder holds 8-bit pixels, also where the test set was saved in another scale."""
        if images.dtype == np.uint8 != self._test.inputs.dtype and self._range is not None:
            images = mapped_pixels(images, self._range)
        return self._tested.file.as_inputs(images.reshape(-1, *self._test.inputs.shape[1:]))


def _step_size(level: float, steps: int, eps: float) -> float:
    """The paper's step would overshoot a small ball, and fail to cross a large one."""
    return max(min(PAPER_STEP * level, eps / 2), 2.5 * eps / steps)
