"""A finished run, a calibration or a saved model, as Python users hold one."""

import functools
import os
import threading
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_mixcal.calibration.decisions.rule import Decisions
from keras_mixcal.calibration.evaluation import Evaluation
from keras_mixcal.calibration.verdict import Verdict
from keras_mixcal.errors import InputError, some_of
from keras_mixcal.experiments import next_steps, store
from keras_mixcal.experiments.apply.predictor import PredictionSettings, Predictor, ScorePredictor

if TYPE_CHECKING:
    import keras


def load(path: str | os.PathLike[str]) -> "Run":
    """Open a run's folder, a folder from `calibrate` or a `.keras` file.

    Nothing large is read until it is needed, and only a model loads Keras.
    """
    target = Path(path).expanduser()
    if store.calibration.is_one(target):
        store.evidence.read_calibrator(target)  # a comparison of several models has none
    elif store.model.path_of(target).suffix != ".keras":
        raise InputError(f"{target} is neither a run's folder nor a .keras file. Name one.")
    return Run(target)


def open_predictor(
    settings: PredictionSettings, group_by: str = "none", model: "keras.Model | None" = None
) -> Predictor:
    """Return the predictor that suits the target, whose `model` may be loaded already."""
    if store.calibration.is_one(settings.target):
        return ScorePredictor(settings, group_by)
    from keras_mixcal.experiments.apply.prediction import FilePredictor  # this loads Keras

    return FilePredictor(settings, group_by, model)


class Run:
    """What `mixcal.fit` and `mixcal.load` return. Threads may share one.

    Args:
        folder: Where the run or the calibration lies, or a `.keras` file.
        model: The folder's model, if that is loaded already.
        evaluation: The folder's evaluation, if that is at hand.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        model: "keras.Model | None" = None,
        evaluation: Evaluation | None = None,
    ) -> None:
        self.folder = Path(folder)
        self._path = self.folder.absolute()  # the working folder may change before a file is read
        self._model = model
        self._evaluation = evaluation
        self._last_predictor: Predictor | None = None
        self._opening = threading.RLock()

    @property
    def model(self) -> "keras.Model":
        """The Keras model, which for a run is a `CalibratedClassifier`."""
        with self._opening:
            if self._model is None:
                if store.calibration.is_one(self._path):
                    raise InputError(f"{self.folder} holds no model. `predict` takes new scores.")
                from keras_mixcal.serving.model_file import ModelFile  # this loads Keras

                self._model = ModelFile(store.model.path_of(self._path)).model
            return self._model

    @functools.cached_property
    def class_names(self) -> list[str]:
        """The name of each class, in the order of the probabilities."""
        if self._path.is_dir():
            return list((self._evaluation or store.predictions.read(self._path)).class_names)
        from keras_mixcal.serving.calibrated_classifier import held_out_scores
        from keras_mixcal.serving.model_file import ModelFile

        stated = ModelFile(self._path, loaded=self.model).description.get("class_names")
        return list(held_out_scores(self.model, stated).class_names)

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        if self._path.is_file():
            raise InputError(
                f"{self.folder} keeps no figures. Score its `model` on labelled rows with "
                "`mixcal.evaluate`, or load a run's folder."
            )
        return store.evidence.read_metrics(self._path)

    @property
    def evaluation(self) -> Evaluation:
        """The scores of the predictions that the folder keeps, for plots and reports."""
        if self._evaluation is None:
            options = {"num_bins": self.metrics["num_bins"]}
            if self.metrics["conformal"]:
                options["coverage"] = self.metrics["conformal"]["target"]
            commands = next_steps.after(store.config.read(self._path)["command"], self.folder)
            self._evaluation = store.evidence.rescore(self._path, **options).with_commands(commands)
        return self._evaluation

    @property
    def verdict(self) -> Verdict:
        """Whether the confidence can be trusted, and what to do next, in plain words."""
        return self.evaluation.verdict

    def predict(self, inputs: Any, *, top_k: int | None = None, **settings: Any) -> Decisions:
        """Return the answers of `mixcal-cli predict`, with one row for each input, in order.

        A file that cannot be read keeps its row, whose class is None and whose probabilities are
        NaN. A warning names such files, and the result's `errors` has their causes.

        Args:
            inputs: For a model, one or several paths of images, folders or `.npz` files, one or
                several PIL images, an array, a DataFrame, or one or several texts or files of
                texts or rows. For a calibration, files, an array or
                a DataFrame of scores.
            top_k: Also name this many of each row's likeliest classes.
            settings: Those of `CalibratedClassifier.decide`, such as `max_error=0.05`, where
                `costs` and `class_shares` may also be CSV files. `image_size`, `input_range`,
                `bit_depth`, `from_logits` and `class_order` are as the command's flags.
        """
        asked = PredictionSettings(self._path, 1 if top_k is None else top_k, **settings)
        predictor = self._predictor(asked.without_decisions())
        decisions = predictor.decide(inputs, asked.policy(predictor.class_names))
        if decisions.errors:
            causes = (f"{decisions.ids[row]} ({cause})" for row, cause in decisions.errors.items())
            warnings.warn(
                f"These cannot be read, and have no class: {some_of(causes)}.", stacklevel=2
            )
        if top_k is None:
            return decisions
        likeliest = np.argsort(-decisions.probabilities, axis=1, kind="stable")[:, :top_k]
        if decisions.probabilities.shape[1] == 1:  # only the predicted class has a confidence
            likeliest = decisions.labels[:, None]
        top = predictor.scorer.names_of(likeliest)
        top[list(decisions.errors)] = None
        return replace(decisions, top=top)

    def _predictor(self, settings: PredictionSettings) -> Predictor:
        """The last predictor is kept, and with it a traced network and the fitted rules."""
        with self._opening:
            if self._last_predictor is None or self._last_predictor.settings != settings:
                model = None if store.calibration.is_one(self._path) else self.model
                self._last_predictor = open_predictor(settings, model=model)
            return self._last_predictor

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Another process opens the folder again, since a lock cannot be copied."""
        return type(self), (self._path,)

    def __repr__(self) -> str:
        if not store.evidence.is_finished(self._path):
            return f"<Run {self.folder}>"
        classes, accuracy = self.metrics["num_classes"], self.metrics["test"]["calibrated_accuracy"]
        return f"<Run {self.folder}: {classes:,} classes, {accuracy:.1%} accuracy>"

    def _repr_html_(self) -> str | None:
        """A notebook shows the verdict and the reliability diagrams, or else the `repr`."""
        if not store.evidence.is_finished(self._path):
            return None
        from keras_mixcal.reporting.page import render  # matplotlib is slow to load

        return render("notebook.html", name=self.folder, evaluation=self.evaluation)
