"""What every kind of decision is asked for, what it is fitted on, and what it answers."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration.groups import groups_among
from keras_mixcal.calibration.inputs import require_share
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.errors import InputError

Answers = tuple[np.ndarray, np.ndarray]  # each row's confidence, and whether it was right
KEPT_IN_A_MODEL = (
    "label_probs",
    "confidences",
    "label_classes",
    "unseen_confidences",
    "label_groups",
    "fitted_shares",
)
_NEEDED_FOR = {
    "labels": "`per_class` or `class_shares`",
    "unseen_answers": "`assurance`",
    "likeliest": "`max_error` with `class_shares`",
}
NEEDS_EVERY_CLASS = (
    "Sets, costs, class shares, familiarity and exports need a probability for every class, and "
    "these rows have only the confidence of the predicted one."
)
_VALUES = 200_000  # which take about a megabyte
_FEWEST_CLASSES = 10


@dataclass(frozen=True)
class Policy:
    """What a user asks of a model's probabilities. `CalibratedClassifier.decide` describes it."""

    coverage: float | None = None
    per_class: bool = False
    non_empty: bool = False
    max_error: float | None = None
    assurance: float | None = None
    min_confidence: float | None = None
    costs: ArrayLike | None = None
    unknown_rate: float | None = None
    class_shares: Any = None

    def __post_init__(self) -> None:
        for name in ("coverage", "max_error", "assurance", "min_confidence", "unknown_rate"):
            if getattr(self, name) is not None:
                require_share(getattr(self, name), name)
        needs = {"per_class": "coverage", "non_empty": "coverage", "assurance": "max_error"}
        for name, needed in needs.items():
            if getattr(self, name) and getattr(self, needed) is None:
                raise InputError(f"`{name}` does nothing by itself. Pass `{needed}` too.")

    def for_rows(self, is_top_only: bool) -> Self:
        """Return the policy without its coverage, where only the top label is known."""
        if is_top_only and (self.per_class or self.non_empty or self.costs is not None):
            raise InputError(NEEDS_EVERY_CLASS)
        return replace(self, coverage=None) if is_top_only else self

    @property
    def estimates_shares(self) -> bool:
        """Whether the class shares are to come from the new rows."""
        return isinstance(self.class_shares, str)

    @property
    def asks_anything(self) -> bool:
        """Whether the policy wants more than the probabilities."""
        return bool(self.asked()) or self.costs is not None or self.class_shares is not None

    def asked(self) -> dict[str, Any]:
        """Return the shares and switches that are set."""
        values = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        del values["costs"], values["class_shares"]
        return {name: value for name, value in values.items() if value}


@dataclass(frozen=True, eq=False)
class Likeliest:
    """Each row's likeliest `classes` and their `probs`: all classes, unless the rows are many."""

    classes: np.ndarray
    probs: np.ndarray

    @classmethod
    def of(cls, probs: np.ndarray) -> Self:
        """Keep the largest of `(rows, classes)` probabilities."""
        count = min(max(_VALUES // len(probs), _FEWEST_CLASSES), probs.shape[1])
        classes = np.argpartition(probs, -count, axis=1)[:, -count:]
        largest = np.take_along_axis(probs, classes, axis=1).astype(np.float32)
        return cls(classes.astype(np.min_scalar_type(probs.shape[1])), largest)

    def __getitem__(self, rows: np.ndarray) -> "Likeliest":
        return Likeliest(self.classes[rows], self.probs[rows])

    def dense(self, num_classes: int) -> np.ndarray:
        """Return all probabilities. The classes that were not kept share the rest evenly."""
        rest = np.maximum(1 - self.probs.sum(axis=1, keepdims=True), 0)
        probs = np.repeat(rest / max(num_classes - self.probs.shape[1], 1), num_classes, axis=1)
        np.put_along_axis(probs, self.classes, self.probs, axis=1)
        return probs

    def as_text(self) -> str:
        """Return the arrays as a model's config holds it."""
        np.savez_compressed(content := io.BytesIO(), classes=self.classes, probs=self.probs)
        return base64.b64encode(content.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """The inverse of `as_text`."""
        with np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False) as stored:
            return cls(stored["classes"], stored["probs"])


@dataclass(frozen=True)
class HeldOutScores:
    """What is kept of the held-out rows. A model may lack any of the arrays.

    Attributes:
        label_probs: The uncalibrated probability that each row gave its label.
        answers: The confidence of the calibrated model in each row, and whether it was right.
        labels: The class of each of the `label_probs`.
        unseen_answers: The same, from calibrators that were fitted without the row.
        groups: The group of each row. With these, every array has the rows in one order.
        likeliest: The probabilities behind the `unseen_answers`, in the order of the `labels`.
        fitted_shares: The class shares that the calibrator was fitted under, if weights made them
            differ from those of the `labels`.
        class_weights: How much a row of each class counts, where decisions are for other shares.
    """

    label_probs: np.ndarray | None = None
    answers: Answers | None = None
    labels: np.ndarray | None = None
    unseen_answers: Answers | None = None
    class_names: Sequence[str] = field(default=(), kw_only=True)
    known: KnownData | None = field(default=None, kw_only=True)
    groups: np.ndarray | None = field(default=None, kw_only=True)
    likeliest: Likeliest | None = field(default=None, kw_only=True)
    fitted_shares: np.ndarray | None = field(default=None, kw_only=True)
    class_weights: np.ndarray | None = field(default=None, kw_only=True)

    @classmethod
    def of_model(cls, stored: Mapping[str, Any], keeps_classes: bool) -> Self:
        """Return what a `CalibratedClassifier` keeps, given its attributes or its config."""
        arrays = {
            key: np.asarray(stored[key]) for key in KEPT_IN_A_MODEL if stored.get(key) is not None
        }
        answers, unseen = (  # a file holds a mistake as a minus sign
            (abs(arrays[key]), arrays[key] > 0) if key in arrays else None
            for key in ("confidences", "unseen_confidences")
        )
        return cls(
            arrays.get("label_probs"),
            answers,
            arrays.get("label_classes"),
            answers if keeps_classes else unseen,
            groups=arrays.get("label_groups"),
            likeliest=stored.get("likeliest"),
            fitted_shares=arrays.get("fitted_shares"),
        )

    @property
    def weights(self) -> np.ndarray | None:
        """How much each row counts, unless all count alike."""
        return None if self.class_weights is None else self.class_weights[self.labels]

    def needed(self, part: str) -> Any:
        """Return one of the arrays, or raise if it was not kept."""
        if (array := getattr(self, part)) is not None:
            return array
        if self.label_probs is None or self.answers is None:
            raise InputError(
                "Sets and abstention need held-out rows, and the model keeps none. Take a run's "
                "model, or one from `mixcal.calibrate`."
            )
        raise InputError(
            f"The model keeps too little of its held-out rows for {_NEEDED_FOR[part]}: it is from "
            "an earlier version, or its inputs are so few that more would give those rows away. "
            "Name its run's folder in place of the file, or pass it through `mixcal.calibrate` "
            "again."
        )

    def take(self, rows: np.ndarray) -> Self:
        """Return some of the rows, where every array has them in one order."""
        taken: dict[str, Any] = {"groups": groups_among(self.groups, rows)}
        for name in ("label_probs", "answers", "labels", "unseen_answers", "likeliest"):
            if (part := getattr(self, name)) is None:
                continue
            taken[name] = (part[0][rows], part[1][rows]) if isinstance(part, tuple) else part[rows]
        return replace(self, **taken)


class Truth(NamedTuple):
    """What answers are judged by: each row's label, its likeliest class and its group."""

    labels: np.ndarray
    predicted: np.ndarray
    groups: np.ndarray | None


@dataclass(frozen=True)
class Decision:
    """One fitted way to act on probabilities. Its fields are plain numbers, so it can be saved.

    Attributes:
        output: What a record of `predict`, and an export, call its answer.
        field: The field of `Decisions` that holds its answer.
    """

    output: ClassVar[str]
    field: ClassVar[str]

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy) -> Self | None:
        """Return the decision that keeps to the policy on such rows, if it is asked for."""
        raise NotImplementedError

    def __call__(self, rows: ModelOutputs, ops: Any = np) -> Any:
        """Return an answer for each row of probabilities, or for each of its classes.

        With `keras.ops` in place of NumPy, the same lines build the graph of an export.
        """
        raise NotImplementedError

    def outcome(self, answers: np.ndarray, truth: Truth) -> dict[str, Any]:
        """Return figures on the `answers` for labelled rows."""
        raise NotImplementedError
