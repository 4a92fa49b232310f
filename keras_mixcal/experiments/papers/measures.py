"""What the papers measure of a trained model, beyond the figures of its run."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from keras_mixcal import inference, robustness
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.scoring import calibrate_and_score
from keras_mixcal.data import Dataset, Split
from keras_mixcal.errors import InputError, MaskedGradientWarning, ignoring, no_calibration_warnings
from keras_mixcal.experiments import store
from keras_mixcal.experiments.evaluate.robustness_checks import PAPER_EPS, PAPER_STEP
from keras_mixcal.experiments.studies.finished_run import FinishedRun
from keras_mixcal.experiments.studies.study import Job, Study, digest_of
from keras_mixcal.files import sha256_of
from keras_mixcal.inference.lambdas import lambda_network, responds_to_lambda
from keras_mixcal.progress import report_progress
from keras_mixcal.robustness import lambda_sweep
from keras_mixcal.robustness.rows import fixed_subset
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.training.batches import labelled_batches

KL_LAMBDAS = [round(0.5 + 0.05 * step, 2) for step in range(11)]
DRAWS = 15  # of mixup inference
_PGD_PASSES = 10 * 2  # its steps, each with a gradient
_KL_ROWS = 5000
_BATCH = 128
_FOLDER = "measures"


def _kept(kind: str, *settings: str) -> Callable[[Callable], Callable]:
    """Keep what a method measures of a run or several, by their models and its other arguments.

    `settings` names the fields of `RunMeasures` that the result depends on too.
    """

    def decorate(measure: Callable) -> Callable:
        @functools.wraps(measure)
        def measure_once(self: "RunMeasures", of: Any, *args: Any, **kwargs: Any) -> Any:
            folders = [run.folder for run in (of if isinstance(of, Sequence) else [of])]
            what = [kind, *(getattr(self, name) for name in settings), *args, *kwargs.values()]
            models = [sha256_of(folder / store.model.NAME) for folder in folders]
            path = self.study.folder / _FOLDER / f"{digest_of([models, what])[:16]}.json"
            with contextlib.suppress(InputError):  # not there, or cut short
                return store.json_file.read(path)["result"]
            path.parent.mkdir(exist_ok=True)
            about = {"runs": [folder.name for folder in folders], "of": what}
            store.json_file.write(path, about | {"result": measure(self, of, *args, **kwargs)})
            return store.json_file.read(path)["result"]

        return measure_once

    return decorate


@dataclass(frozen=True)
class RunMeasures:
    """The slow measures. Each is kept in the study's folder, so an interruption loses none.

    `attack`, `corruptions` and `limit` are as in `ReproductionSettings`.
    """

    study: Study
    data: Dataset
    attack: str
    corruptions: str | None
    limit: int | None

    @property
    def value_range(self) -> tuple[float, float]:
        """The lowest and highest value of a pixel."""
        if self.data.value_range is None:
            raise InputError(
                f"Attacks and corruptions need 8-bit pixels, and {self.data.name} has none."
            )
        return self.data.value_range

    def corruption_set(self) -> robustness.CorruptionSet:
        """Return the corrupted test set, or raise if it does not suit."""
        test = self.data.test
        bounds = self.value_range
        if self.corruptions is None:
            return robustness.GeneratedCorruptions(test.inputs, test.labels, value_range=bounds)
        stored = robustness.load_corruptions(self.corruptions)
        stored.require_match(test.inputs, test.labels)
        return stored

    def rows_to_predict(self, measure: str, job: Job, seeds: int) -> int:
        """Return about how many rows a measure still has to pass through a job's network."""
        data = self.data
        method = job.plan.settings.method
        kept_as = {"corruptions": "corrupted", "ensembles": "ensemble"}.get(measure, measure)
        for run in self.study.finished([job]):
            for path in (self.study.folder / _FOLDER).glob("*.json"):
                with contextlib.suppress(InputError):
                    kept = store.json_file.read(path)
                    if kept["of"][0] == kept_as and run.folder.name in kept["runs"]:
                        return 0
        limited = min(self.limit or len(data.test), len(data.test))
        pool = min(lambda_sweep.POOLED_ROWS, 10 * limited if self.limit else 75 * limited)
        mixed = sum(min(len(part), self.limit or _KL_ROWS, _KL_ROWS) for part in data.parts[::2])
        held_out = len(data.validation) + len(data.test) if method == "mixup" else 0
        return {
            "attack": limited * len(PAPER_EPS) * _PGD_PASSES,
            "corruptions": len(KL_LAMBDAS) * (pool + limited) if method == "lambda" else pool,
            "divergence": len(KL_LAMBDAS) * mixed,
            "mi": 3 * DRAWS * held_out,  # a draw takes two passes, and one under MI-O
            "ensembles": 5 * sum({*range(seeds + 1), DRAWS}) * held_out // seeds,
        }[measure]

    @_kept("attack", "attack", "limit")
    def under_attack(self, run: FinishedRun) -> Mapping[str, Any]:
        """Return the `attacks` of `metrics.json`, under the λ-mixup paper's PGD."""
        low, high = self.value_range
        with ignoring(MaskedGradientWarning):  # the result holds them
            return robustness.evaluate_attacks(
                store.model.read(run.folder),
                self.data.test.inputs,
                self.data.test.labels,
                eps=[levels * (high - low) / 255 for levels in PAPER_EPS],
                step_size=PAPER_STEP * (high - low) / 255,
                value_range=(low, high),
                attack=self.attack,
                limit=self.limit,
                groups=self.data.test.units(),
                queries=0 if self.attack == "pgd" else None,
            ).metrics

    @_kept("corrupted", "corruptions", "limit")
    def under_corruptions(self, run: FinishedRun) -> dict[str, Any]:
        """Return the pooled `rows`, and the `accuracy` of each way that the model can predict."""
        model = store.model.read(run.folder)
        test = self.data.test
        corrupted = self.corruption_set()
        if responds_to_lambda(model):
            sweep = robustness.sweep_lambda(
                model, test.inputs, test.labels, corruptions=corrupted, limit=self.limit
            ).metrics
            ways = {k: v["corrupted_test"]["accuracy"] for k, v in sweep["candidates"].items()}
            return {"rows": sweep["rows_by_part"]["corrupted_test"], "accuracy": ways}
        images, labels, _ = lambda_sweep.pool_of(corrupted, self.limit, self.limit, np.asarray)
        predicted = model.logits_model.predict(images, _BATCH, verbose=0).argmax(axis=1)
        return {"rows": len(labels), "accuracy": {"lam=1": float(np.mean(predicted == labels))}}

    @_kept("divergence", "limit")
    def divergences(self, run: FinishedRun) -> dict[str, list[float]]:
        """Return the KL divergence at each of `KL_LAMBDAS`, on `train` and `test` mixtures."""
        model = store.model.read(run.folder)
        is_told = responds_to_lambda(model)
        network = lambda_network(model) if is_told else model.logits_model

        def log_probs(x: np.ndarray, lam: float) -> np.ndarray:
            inputs = [x, np.full((len(x), 1), lam, np.float32)] if is_told else x
            return special.log_softmax(network.predict(inputs, _BATCH, verbose=0), axis=1)

        by_part: dict[str, list[float]] = {"train": [], "test": []}
        for part, rows in (("train", self.data.train), ("test", self.data.test)):
            rows = rows.take(fixed_subset(rows.labels, min(self.limit or _KL_ROWS, _KL_ROWS)))
            for done, lam in enumerate(KL_LAMBDAS, 1):
                by_part[part].append(mixture_divergence(log_probs, rows, lam))
                report_progress(f"KL divergence, {part}", done, len(KL_LAMBDAS))
        return by_part

    @_kept("mi")
    def by_mixup_inference(self, runs: Sequence[FinishedRun], draws: int, one_pass: bool) -> dict:
        """Return the figures of MI or MI-O over the runs' models, with its own temperature."""
        model = inference.mixup_inference(
            [store.model.read(run.folder) for run in runs],
            self.data.train.inputs,
            draws=draws,
            alpha=runs[0].config["method_options"]["alpha"],
            one_pass=one_pass,
            seed=runs[0].config["seed"],
        )
        reader = LogitsReader(model, self.data.test.inputs[:1], None, own_weights=False)
        title = f"{'MI-O' if one_pass else 'MI'}, {draws} draws"
        report_progress(title, 0, 2)
        parts = []
        for done, rows in enumerate((self.data.test, self.data.validation), 1):
            batches = labelled_batches(rows.inputs, rows.labels, _BATCH)
            parts.append(Predictions.of(*reader.read(batches), groups=rows.units()))
            report_progress(title, done, 2)
        return _scores(parts[0], parts[1], runs[0])

    @_kept("ensemble")
    def as_ensemble(self, runs: Sequence[FinishedRun]) -> dict[str, Any]:
        """Return the figures of the runs' mean probabilities, with its own temperature."""
        files = [store.predictions.read(run.folder) for run in runs]
        test = _mean_of([file.test for file in files])
        return _scores(test, _mean_of([file.validation for file in files]), runs[0])


def mixture_divergence(log_probs: Any, rows: Split, lam: float) -> float:
    """Return the mean KL(λ·yᵢ + (1 − λ)·yⱼ ‖ F(λ·xᵢ + (1 − λ)·xⱼ, λ)), with one partner a row."""
    partners = rows.take(np.random.default_rng(0).permutation(len(rows)))
    mixed = np.float32(lam) * rows.inputs + np.float32(1 - lam) * partners.inputs
    predicted = log_probs(mixed, lam)
    one_hot = np.eye(predicted.shape[1])
    targets = lam * one_hot[rows.labels] + (1 - lam) * one_hot[partners.labels]
    return float(np.mean(np.sum(special.xlogy(targets, targets) - targets * predicted, axis=1)))


def _mean_of(members: Sequence[Any]) -> Predictions:
    logits = special.logsumexp([special.log_softmax(m.logits, axis=1) for m in members], 0)
    return Predictions.of(members[0].labels, logits, groups=members[0].groups)


def _scores(test: Predictions, validation: Predictions, like: FinishedRun) -> dict[str, Any]:
    recipe = like.config["recipe"]
    with no_calibration_warnings():
        scored = calibrate_and_score(
            test, validation, method=recipe["calibrator"], objective=recipe["objective"]
        )
    return {key: scored.metrics[key] for key in ("test", "intervals")}
