"""A scikit-learn classifier over the heads and the cross-fitting of the recipe `transfer`."""

import os
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import keras
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, gen_batches, validation
from sklearn.utils.multiclass import check_classification_targets

from keras_mixcal.calibration.calibrators.fitting import require_calibrator
from keras_mixcal.calibration.decisions.rule import Decisions
from keras_mixcal.calibration.inputs import (
    as_array,
    as_float32_columns,
    as_weights,
    require_count,
    require_positive,
)
from keras_mixcal.calibration.label_text import require_one_class_each
from keras_mixcal.data import Dataset, Split, data_frames, records
from keras_mixcal.data.declared_groups import names_of_array
from keras_mixcal.data.grouping import grouped
from keras_mixcal.data.input_columns import inputs_in
from keras_mixcal.data.kinds.base import InputForm
from keras_mixcal.data.kinds.texts import TEXTS
from keras_mixcal.errors import InputError, no_calibration_warnings, require_among
from keras_mixcal.experiments.fit.heads.batches import MIXING
from keras_mixcal.experiments.fit.heads.columns import scaled_columns
from keras_mixcal.experiments.fit.heads.cross_fitting import (
    MAIN_FEATURES,
    Candidate,
    Candidates,
    held_out_of,
    joined,
)
from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining
from keras_mixcal.experiments.fit.heads.network import NetworkTrainer
from keras_mixcal.experiments.fit.heads.projections import every_column
from keras_mixcal.experiments.fit.heads.table import HEADS, candidates_for, record_of_choice
from keras_mixcal.experiments.fit.heads.threads import one_by_one
from keras_mixcal.experiments.fit.methods import DEFAULT_METHOD
from keras_mixcal.experiments.fit.recipe import HeadRecipe
from keras_mixcal.experiments.fit.recipes import TRANSFER
from keras_mixcal.inference.ensembles import members_of
from keras_mixcal.layers.predictions import with_every_class
from keras_mixcal.models.backbones import backbone_named
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.serving.finishing import finish

_ROWS_AT_ONCE = 4096


@dataclass(eq=False, repr=False)
class MixcalClassifier(ClassifierMixin, BaseEstimator):
    """A small calibrated network for tables, texts and embeddings, as a scikit-learn classifier.

    It takes numbers, which it standardises; a DataFrame with categories, dates or gaps, which it
    reads as `mixcal.fit` does; or a list of texts. A weighted mean of heads and the calibrator are
    chosen and fitted on out-of-fold predictions, and those heads then learn from every row.

    Args:
        method: How the heads are trained: any of `experiments.METHODS` but `"cutmix"`. `"auto"`
            tries plain training, λ-mixup and MIT-A; for a named `head` or `network` it is MIT-A.
        head: `"auto"` to choose, or one alone: `"linear"`, `"ridge"`, `"hidden"` for one hidden
            layer, or `"whitened"`, which suits embeddings.
        network: Your own in place of the head: a Functional or Sequential classifier, which stays
            untouched, or a function that makes one from the numbers of columns and of classes.
        model: For texts, the name or folder of the encoder. The default is that of `mixcal.fit`.
        calibrator: A `method` of `mixcal.calibrate`, whose default it has.
        epochs: The default is 10, or enough for 200 steps.
        learning_rate: The highest rate of AdamW.
        folds: For cross-fitting.
        random_state: For the first weights, the order of the rows and the mixing.

    Attributes:
        classes_: The label of each column of `predict_proba`.
        head_: The candidate that was chosen, `"mean"` for several, or `"network"`.
        shares_: The share of each chosen candidate in the mean of logits.
        out_of_fold_nll_: The NLL of each candidate that was tried, and of any `"mean"`.
        model_: A `CalibratedClassifier` from the raw columns to the probabilities. It can be
            saved and exported.

    Examples:
        >>> x, y = [[0.0], [0.1], [1.0], [0.9]] * 3, ["low", "low", "high", "high"] * 3
        >>> mixcal.MixcalClassifier(head="linear", folds=2).fit(x, y).predict([[0.8]]).tolist()
        ['high']
    """

    # Under metadata routing, a search then hands the groups on, beside splitting by them.
    __metadata_request__fit: ClassVar = {"groups": True}

    method: str = "auto"
    _: KW_ONLY
    head: str = "auto"
    network: keras.Model | Callable[[int, int], keras.Model] | None = None
    model: str | None = None
    calibrator: str | None = None
    epochs: int | None = None
    learning_rate: float = TRANSFER.learning_rate
    folds: int = TRANSFER.folds
    random_state: Any = 0

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train and calibrate. Rows that share one of the `groups` stay in one fold.

        So do near-equal rows and, without `groups`, runs of consecutive rows that are alike.
        """
        self._check_parameters()
        form = None
        if data_frames.are_texts(X) or _is_table(X):
            X, y, form = self._written_rows(X, y)
        else:
            X, y = validation.validate_data(
                self,
                _unmasked(X),
                _unmasked(y),
                dtype=[np.float64, np.float32],
                ensure_min_samples=2,
            )
            X = validation.check_array(as_float32_columns(X, "X"))
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if self.classes_.dtype.kind in "OU":
            names = map(str, self.classes_)
            require_one_class_each(names, lambda label: f"`y` has the label {label!r}")
        dataset, weights = _in_one_order(X, labels, sample_weight, groups, form)
        rows = dataset.train
        if len(np.unique(rows.labels)) < 2:
            raise InputError(
                "A classifier needs two classes or more, and these rows have one class."
            )

        recipe = replace(
            TRANSFER,
            epochs=self.epochs or TRANSFER.epochs_for(len(rows)),
            learning_rate=self.learning_rate,
            calibrator=self.calibrator,
            folds=self.folds,
        )
        encoder = self._encoder(dataset)
        features = encoder.outputs(rows)[np.arange(len(rows))]
        examples = Examples(features, rows.labels, weights, len(self.classes_))
        columns = getattr(self, "feature_names_in_", None) if form is None else form.column_names
        with no_calibration_warnings():
            candidates = self._candidates(examples, recipe, encoder)
            evidence = candidates.tried(rows.units(), weights.astype(float))
            choice = record_of_choice(candidates, evidence)
            self.head_, self.out_of_fold_nll_ = choice["head"], choice["out_of_fold_nll"]
            self.shares_ = evidence.chosen
            layer = encoder.model.name if encoder.main_width is None else MAIN_FEATURES
            self.model_, _ = finish(
                joined(encoder.model, candidates.model_of(evidence.chosen), encoder.main_width),
                held_out_of(evidence, rows, features[:, : encoder.main_width], layer),
                list(map(str, self.classes_)),
                evidence.calibrator,
                column_names=columns,
                input_kind=dataset.kind.name,
                preparation=encoder.preparation,
            )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the calibrated probabilities, `(rows, classes)`."""
        X = self._new_rows(X)
        if self.model_.preparation is not None:
            return self.model_.predict(X)
        parts = (np.array(X[rows]) for rows in gen_batches(len(X), _ROWS_AT_ONCE))
        return np.concatenate([keras.ops.convert_to_numpy(self.model_(part)) for part in parts])

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest label of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def decide(self, X: Any, **settings: Any) -> Decisions:
        """Return the probabilities and what to do with them, with `classes` as in `classes_`.

        The `settings` are those of `CalibratedClassifier.decide`, such as `max_error=0.05`.
        """
        X = self._new_rows(X)
        decisions = self.model_.decide(X, **settings)
        return replace(decisions, classes=self.classes_[decisions.labels])

    def _written_rows(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray, InputForm]:
        """Return the raw rows of texts or a table, their labels and their form."""
        if self.network is not None:
            raise InputError("A `network` takes only numbers, with none missing. Leave it out.")
        validation.validate_data(self, X, y, skip_check_array=True)
        y = validation.column_or_1d(_unmasked(y), warn=True)
        validation.check_consistent_length(X, y)
        labels = list(map(records.as_cell, y))
        if "" in labels:
            raise InputError(f"`y` has no label in row {labels.index('')}. Leave such rows out.")
        if data_frames.are_texts(X):
            form = TEXTS.form_of(["text"])
            return TEXTS.as_rows(X, form), y, form
        rows, form, notes = inputs_in(records.table_of_frame(X), labels)
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return rows, y, form

    def _encoder(self, dataset: Dataset) -> Encoder:
        backbone = backbone_named(os.fspath(self.model or dataset.kind.default_encoder))
        if self.model is not None and dataset.kind is not TEXTS:
            raise InputError(f"`model` is for texts, and these are {dataset.kind.name}.")
        backbone.require_kind(dataset.kind)
        encoder = backbone.checked().fitted_to(dataset, None).encoder(dataset)
        assert encoder is not None
        encoder.model.trainable = False
        return encoder

    def _new_rows(self, X: Any) -> Any:
        validation.check_is_fitted(self)
        if self.model_.preparation is not None:  # the model matches the columns by name
            return X
        return validation.validate_data(self, _unmasked(X), dtype=np.float32, reset=False)

    def _check_parameters(self) -> None:
        require_among(self.method, [*MIXING, "auto"], "method")
        require_among(self.head, [*HEADS, "auto"], "head")
        require_calibrator(self.calibrator, "nll")
        require_count(self.folds, "folds", lowest=2)
        require_count(1 if self.epochs is None else self.epochs, "epochs")
        require_positive(self.learning_rate, "learning_rate")

    def _candidates(self, features: Examples, recipe: HeadRecipe, encoder: Encoder) -> Candidates:
        sizes = features.x.shape[1], len(self.classes_)
        seed = int(check_random_state(self.random_state).randint(2**31))
        method = None if self.method == "auto" else self.method
        if self.network is None:
            head = None if self.head == "auto" else self.head
            width = encoder.last_layer_width
            return candidates_for(
                features, recipe, width, seed, method, head=head, roles=encoder.roles
            )
        given = self.network if isinstance(self.network, keras.Model) else self.network(*sizes)
        (copy,) = members_of(given, None, None)
        if (copy.input_shape[1:], max(copy.output_shape[-1], 2)) != (sizes[:1], sizes[1]):
            raise InputError(
                f"The network maps {copy.input_shape} to {copy.output_shape}, and the data has "
                f"{sizes[0]} columns and {sizes[1]} classes."
            )
        network = keras.Model(copy.input, with_every_class(copy.output), name="network")
        training = HeadTraining(recipe, method or DEFAULT_METHOD, {}, seed)
        own = Candidate(
            "network", NetworkTrainer(network, training, decay=0.0).fit, training, "all"
        )
        x, scaling = scaled_columns(features.x, sizes[0])
        scaled = replace(features, x=x)
        return Candidates(
            {"network": own}, {"all": every_column}, scaled, recipe, scaling, one_by_one
        )


def _is_table(x: Any) -> bool:
    """Whether the rows are a DataFrame with a gap, or with a column that is no number."""
    if not hasattr(x, "select_dtypes"):
        return False
    return bool(x.select_dtypes(exclude=["number", "bool"]).size or x.isna().any(axis=None))


def _unmasked(values: Any) -> Any:
    """scikit-learn would drop a mask, and take the values under it. It refuses NaN."""
    return as_array(values) if np.ma.is_masked(values) else values


def _in_one_order(
    x: np.ndarray, labels: np.ndarray, sample_weight: Any, groups: Any, form: InputForm | None
) -> tuple[Dataset, np.ndarray]:
    """Find the groups, and sort the rows. Copies become one row, so a weight acts as they do."""
    weights = as_weights(sample_weight, len(x))
    names = np.full(len(x), "", object)
    if groups is not None:
        validation.check_consistent_length(x, groups)
        names = names_of_array(validation.column_or_1d(groups), len(x), "`groups`")
    counts = weights > 0
    rows = Split(x, labels, groups=names, input_kind=None if form is None else form.kind.name)
    rows, weights = rows.take(counts), weights[counts]
    declared = np.unique(names[counts], return_inverse=True)[1]
    keys = np.stack([rows.equal_rows(), rows.labels, declared])
    _, first, twin = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    rows, weights = rows.take(np.sort(first)), np.bincount(twin.ravel(), weights)[np.argsort(first)]
    dataset = grouped(Dataset("", (), rows, rows.emptied(), rows.emptied()), "auto")
    if form is None:
        order = np.lexsort([*rows.inputs.T, rows.labels])
    else:
        order = np.lexsort([rows.pixel_digests, rows.labels])
        dataset = replace(dataset, column_names=tuple(form.column_names or ()))
    dataset = replace(dataset, train=dataset.train.take(order))
    return dataset, (weights[order] / weights.mean()).astype(np.float32)
