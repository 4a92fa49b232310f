"""A classifier followed by its calibrator, with what it keeps of its held-out rows."""

import functools
import math
import threading
import weakref
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal import layers
from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS, Calibrator
from keras_mixcal.calibration.decisions.abstention import least_confidence
from keras_mixcal.calibration.decisions.decision import (
    KEPT_IN_A_MODEL,
    HeldOutScores,
    Likeliest,
    Policy,
)
from keras_mixcal.calibration.decisions.rule import Decisions
from keras_mixcal.calibration.inputs import COVERAGE, as_probabilities, class_names_or_numbers
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.data import digests
from keras_mixcal.data.kinds.base import InputForm
from keras_mixcal.data.kinds.table import kind_of
from keras_mixcal.data.kinds.vectors import in_column_order
from keras_mixcal.data.preparation import Preparation, prepared
from keras_mixcal.inference.heads import declared_layers
from keras_mixcal.keras_internals import deserialize_built
from keras_mixcal.lazy import on_demand
from keras_mixcal.serving.model_scorer import ModelScorer
from keras_mixcal.surgery.copying import fresh_inputs
from keras_mixcal.tensor_types import Nested

# Each model's scorer, and the state that it was made for. In the model, Keras would save them.
_SCORERS: "weakref.WeakKeyDictionary[Any, tuple[list, ModelScorer]]" = weakref.WeakKeyDictionary()
_MAKING_A_SCORER = threading.Lock()
_upgraded = on_demand("experiments.store.migration:upgraded_model_config")


@keras.saving.register_keras_serializable(package="keras_mixcal")
class CalibratedClassifier(keras.Model):
    """A Functional model that returns calibrated probabilities. `mixcal.calibrate` makes one.

    Args:
        logits_model: Takes the inputs and returns uncalibrated logits.
        calibrator: Takes the logits and returns probabilities.
        class_names: One name for each class, kept in the saved file.
        trained_on: The fingerprints of the images that it was trained on, from
            `Split.fingerprints`. `calibrate` and `evaluate` leave those images out.
        bit_depth: How many bits were in use in the 16-bit files that it was trained on.
        known: The description of its known data, from which `decide` finds unknown inputs.
        crop: Whether it was trained on the centres of image files, and not on the whole of each.
        column_names: The columns of the table that it was fitted on, in the order of its input.
        likeliest: The held-out rows' calibrated probabilities, for abstention under other shares.
        calibrator_is_chosen: Whether the calibrator is the choice of `"auto"`.
        input_kind: The name of the kind of input that it was fitted on, such as `"images"`.
        preparation: What turns raw texts, or a table's cells, into the input of `logits_model`.
        kwargs: Keras's `name`, and the arrays of `HeldOutScores`, on which sets and abstention are
            fitted: `label_probs`, `label_classes`, `label_groups`, `fitted_shares`, `confidences`
            and `unseen_confidences`. A confidence is negated where the answer was wrong.
    """

    def __init__(
        self,
        logits_model: keras.Model,
        calibrator: keras.Layer,
        class_names: Sequence[str] | None = None,
        *,
        trained_on: np.ndarray | None = None,
        bit_depth: int | None = None,
        known: KnownData | None = None,
        crop: bool = False,
        column_names: Sequence[str] | None = None,
        likeliest: Likeliest | None = None,
        calibrator_is_chosen: bool = False,
        input_kind: str | None = None,
        preparation: Preparation | None = None,
        **kwargs: Any,
    ) -> None:
        if class_names is not None:
            class_names = class_names_or_numbers(class_names, max(logits_model.output_shape[-1], 2))
        inputs = fresh_inputs(logits_model)
        # Stated, because Keras's augmentation layers act when `model(x)` leaves the mode open.
        outputs = calibrator(logits_model(inputs, training=False))
        held_out = {key: kwargs.pop(key, None) for key in KEPT_IN_A_MODEL}
        super().__init__(inputs=inputs, outputs=outputs, **{"name": "calibrated", **kwargs})
        self.logits_model = logits_model
        self.calibrator = calibrator
        self._class_names = class_names
        for key, values in held_out.items():
            setattr(self, key, None if values is None else np.asarray(values))
        self.likeliest = likeliest
        self.calibrator_is_chosen = calibrator_is_chosen
        self.trained_on = trained_on
        self.bit_depth = bit_depth
        self.known = known
        self.crop = crop
        self.column_names = None if column_names is None else tuple(column_names)
        self.input_kind = input_kind
        self.preparation = preparation

    @property
    def temperature(self) -> float | None:
        """What the logits are divided by; None under a calibrator without one such number."""
        return getattr(self.calibrator, "temperature", None)

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, if names were given."""
        return None if self._class_names is None else list(self._class_names)

    def decide(
        self,
        x: Nested,
        *,
        coverage: float | None = None,
        per_class: bool = False,
        non_empty: bool = False,
        max_error: float | None = None,
        assurance: float | None = None,
        min_confidence: float | None = None,
        costs: ArrayLike | None = None,
        unknown_rate: float | None = None,
        class_shares: Any = None,
        **kwargs: Any,
    ) -> Decisions:
        """Return probabilities and what to do with them, as `mixcal-cli predict` and exports do.

        The thresholds for a set of settings are fitted once and kept. Threads may call it together.

        Args:
            x: As `predict` takes it. A value that is not finite is refused.
            coverage: Give sets of classes, which hold the label at least this often.
            per_class: Let the coverage hold for the rows of every class.
            non_empty: Put the likeliest class into a set that would be empty.
            max_error: Abstain where unsure, so that the likeliest class of the answered rows is
                wrong at most this often.
            assurance: Make `max_error` a guarantee, which holds for this share of held-out samples.
            min_confidence: Abstain below this confidence.
            costs: Decide by the least expected cost. A row is a true class, and a column a
                decision. A DataFrame, or a dict such as `costs[true][decided]`, goes by its names.
            unknown_rate: The share of ordinary inputs that are flagged as unknown. The default is
                1%, for a model that has a description of its known data.
            class_shares: Adapt the probabilities to these shares, which are given in order or by
                name. `"auto"` estimates them from `x`. Sets and abstention are fitted under them.
            kwargs: For `predict`.
        """
        asked = coverage, per_class, non_empty, max_error, assurance, min_confidence, costs
        policy = Policy(*asked, unknown_rate, class_shares)
        scorer = self.scorer()
        outputs = scorer.outputs(raw_rows(self, x), **kwargs)
        return scorer.decide(outputs, policy)

    def scorer(self, class_names: Sequence[str] | None = None) -> ModelScorer:
        """Return the scorer behind `decide`, which is made anew once the model has changed."""
        classes = max(self.logits_model.output_shape[-1], 2)
        names = tuple(class_names_or_numbers(class_names or self.class_names, classes))
        arrays = [getattr(self, key) for key in KEPT_IN_A_MODEL]
        state = [names, self.logits_model, self.calibrator, self.known, self.likeliest]
        state += [zlib.crc32(array.tobytes()) for array in arrays if array is not None]
        with _MAKING_A_SCORER:
            if self not in _SCORERS or _SCORERS[self][0] != state:
                calibrate = calibrator_of(self) or functools.partial(_through, self.calibrator)
                held_out = held_out_scores(self, names)
                scorer = ModelScorer(self.logits_model, calibrate, held_out, self.preparation)
                _SCORERS[self] = state, scorer
            return _SCORERS[self][1]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and not (keras.ops.is_tensor(args[0]) or keras.backend.is_keras_tensor(args[0])):
            args = prepared(raw_rows(self, args[0]), self.preparation), *args[1:]
        return super().__call__(*args, **kwargs)

    def predict(self, x: Nested, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, but it takes texts, and matches a DataFrame's columns to `column_names`."""
        if self.preparation is not None:
            return self.scorer().outputs(raw_rows(self, x)).calibrated.astype(np.float32)
        return super().predict(raw_rows(self, x), *args, **kwargs)

    def predict_on_batch(self, x: Nested) -> Any:
        """As in Keras, but it takes texts, and matches a DataFrame's columns to `column_names`."""
        return super().predict_on_batch(prepared(raw_rows(self, x), self.preparation))

    def predict_sets(self, x: Nested, coverage: float = COVERAGE, **kwargs: Any) -> np.ndarray:
        """Return whether each class is in each row's conformal set, `(rows, classes)`.

        On rows like the held-out ones, the sets hold the label at least `coverage` of the time.
        They rank classes by uncalibrated probability: the calibrator has seen the held-out rows,
        which would void that guarantee. One sigmoid unit gives two columns. The arguments are as
        for `decide`.
        """
        return np.asarray(self.decide(x, coverage=coverage, **kwargs).sets)

    def abstention_threshold(self, max_error: float) -> float:
        """Return the confidence below which to abstain, for at most this rate of wrong answers.

        It is `calibration.abstention_threshold` on the held-out rows.
        """
        return least_confidence(held_out_scores(self), Policy(max_error=max_error))

    def get_config(self) -> dict[str, Any]:
        # A row of fewer values than there are classes could be worked out from its probabilities.
        values = sum(math.prod(size or 2**16 for size in x.shape[1:]) for x in self.inputs)
        likeliest = self.likeliest if values >= self.logits_model.output_shape[-1] else None
        held_out = {key: getattr(self, key) for key in KEPT_IN_A_MODEL}
        return {
            "logits_model": keras.saving.serialize_keras_object(self.logits_model),
            "calibrator": keras.saving.serialize_keras_object(self.calibrator),
            "class_names": self.class_names,
            **{key: None if array is None else array.tolist() for key, array in held_out.items()},
            "likeliest": None if likeliest is None else likeliest.as_text(),
            "calibrator_is_chosen": self.calibrator_is_chosen,
            "trained_on": None if self.trained_on is None else digests.as_text(self.trained_on),
            "bit_depth": self.bit_depth,
            "known": None if self.known is None else self.known.as_text(),
            "crop": self.crop,
            "column_names": None if self.column_names is None else list(self.column_names),
            "input_kind": self.input_kind,
            "preparation": None if self.preparation is None else self.preparation.as_json(),
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        arguments = _upgraded(deserialize_built(config | {"preparation": None}, custom_objects))
        if arguments.get("trained_on") is not None:
            arguments["trained_on"] = digests.from_text(arguments["trained_on"])
        if arguments.get("known") is not None:
            arguments["known"] = KnownData.from_text(arguments["known"])
        if arguments.get("likeliest") is not None:
            arguments["likeliest"] = Likeliest.from_text(arguments["likeliest"])
        if config.get("preparation") is not None:
            kind = kind_of((), config["input_kind"])
            arguments["preparation"] = kind.preparation_from(config["preparation"])
        return cls(**arguments)


def raw_rows(model: keras.Model, x: Nested) -> Nested:
    """Return a user's texts or table as a model's raw rows, with its columns in their order."""
    column_names = getattr(model, "column_names", None)
    if getattr(model, "preparation", None) is None:
        return in_column_order(x, column_names)
    kind = kind_of((), model.input_kind)
    return kind.as_rows(x, kind.completed(InputForm(kind, (), column_names=column_names)))


def _through(layer: keras.Layer, logits: np.ndarray) -> np.ndarray:
    return as_probabilities(layer(logits))


def calibrator_of(model: keras.Model) -> Calibrator | None:
    """Return a model's calibrator as a function on arrays, if it has one of ours."""
    layer = model.calibrator if isinstance(model, CalibratedClassifier) else None
    method = getattr(layer, "method", None)
    if not (isinstance(layer, layers.CalibratorLayer) and method in CALIBRATOR_KINDS):
        return None
    return Calibrator(layer.method, layer.fitted_parameters(), is_chosen=model.calibrator_is_chosen)


def layer_of(calibrator: Calibrator) -> keras.Layer:
    """Return the layer that does what a calibrator does."""
    make = getattr(layers, CALIBRATOR_KINDS[calibrator.method].layer)
    return make(**calibrator.parameters, name=calibrator.method.replace("-", "_"))


def held_out_scores(model: keras.Model, class_names: Sequence[str] | None = None) -> HeldOutScores:
    """Return what a model keeps for its decisions."""
    is_ours = isinstance(model, CalibratedClassifier)
    if class_names is None:
        outputs = (declared_layers(model) or model).outputs[0].shape[-1]
        stated = model.class_names if is_ours else None
        class_names = class_names_or_numbers(stated, max(outputs, 2))
    if not is_ours:
        return HeldOutScores(class_names=class_names)
    arrays = {key: getattr(model, key) for key in (*KEPT_IN_A_MODEL, "likeliest")}
    scores = HeldOutScores.of_model(arrays, isinstance(model.calibrator, layers.TemperatureScaling))
    return replace(scores, class_names=class_names, known=model.known)
