"""Puts our calibrators, sets and abstention beside MAPIE's, probmetrics' and scikit-learn's.

Each FILE is an .npz with val_logits, val_labels, test_logits and test_labels, such as a run's
predictions.npz. All are fitted on the same validation rows, and scored on the same test rows.
"""

import argparse
import importlib.metadata
import time
import warnings

import numpy as np
import torch
from mapie.classification import SplitConformalClassifier
from mapie.risk_control import BinaryClassificationController, precision
from probmetrics.calibrators import get_calibrator
from probmetrics.distributions import CategoricalLogits
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from keras_mixcal import calibration
from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.held_out import scores_of
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs

COVERAGE, MAX_ERROR, ASSURANCE = 0.9, 0.05, 0.95


class Passer(ClassifierMixin, BaseEstimator):
    """A classifier whose logits are its inputs."""

    def fit(self, x, y):
        self.classes_ = np.arange(x.shape[1])
        return self

    def decision_function(self, x):
        return x

    def predict_proba(self, x):
        return calibration.softmax(x)

    def predict(self, x):
        return x.argmax(axis=1)


def race(contenders, figures):
    """Print each one's figures, and the least of three times, taken in turns."""
    seconds, results = dict.fromkeys(contenders, np.inf), {}
    for _ in range(3):
        for name, contender in contenders.items():
            started = time.perf_counter()
            results[name] = contender()
            seconds[name] = min(seconds[name], time.perf_counter() - started)
    for name, result in results.items():
        print(f"  {name:32}{figures(result)}  {1000 * seconds[name]:7.0f} ms")


def calibrators(y, x, new_y, new):
    def ours(method):
        return lambda: calibration.fit_calibrator(y, x, method)(new)

    def by_probmetrics(name):
        def run():
            logits, others = (CategoricalLogits(torch.as_tensor(z)) for z in (x, new))
            fitted = get_calibrator(name).fit_torch(logits, torch.as_tensor(y))
            return fitted.predict_proba_torch(others).get_probs().detach().numpy()

        return run

    def by_sklearn(method):
        frozen = FrozenEstimator(Passer().fit(x, y))
        return lambda: CalibratedClassifierCV(frozen, method=method).fit(x, y).predict_proba(new)

    race(
        {f"ours, {method}": ours(method) for method in (*calibration.CALIBRATORS, "auto")}
        | {f"probmetrics, {n}": by_probmetrics(n) for n in ("temp-scaling", "svs", "sms")}
        | {f"scikit-learn, {m}": by_sklearn(m) for m in ("temperature", "sigmoid", "isotonic")},
        lambda probs: (
            f"NLL {calibration.nll(new_y, probs):.4f}  ECE {calibration.ece(new_y, probs):.2%}"
        ),
    )


def decided(y, x, new, **asked):
    calibrator, names = calibration.fit_calibrator(y, x), list(map(str, range(x.shape[1])))
    rule = Rule.fit(scores_of(Predictions.of(y, x), calibrator, names), Policy(**asked))
    return rule.decide(ModelOutputs(calibration.softmax(new), calibrator(new)))


def sets(y, x, new_y, new):
    def by_mapie():
        split = SplitConformalClassifier(Passer().fit(x, y), COVERAGE, "lac", prefit=True)
        return split.conformalize(x, y).predict_set(new)[1][..., 0]

    def figures(found):
        held = found[np.arange(len(new_y)), new_y]
        worst = np.min(np.bincount(new_y, held) / np.bincount(new_y))
        return f"cover {held.mean():.2%}, worst class {worst:.1%}, size {found.sum(1).mean():.3f}"

    race(
        {
            "ours, sets": lambda: decided(y, x, new, coverage=COVERAGE).sets,
            "ours, sets for each class": lambda: (
                decided(y, x, new, coverage=COVERAGE, per_class=True).sets
            ),
            "MAPIE, lac": by_mapie,
        },
        figures,
    )


def abstention(y, x, new_y, new):
    def by_mapie():
        """The error among the answers is 1 − the precision of predicting "right"."""
        calibrator = calibration.fit_calibrator(y, x)

        def is_right(logits):
            confidence = calibrator(logits).max(axis=1)
            return np.column_stack([1 - confidence, confidence])

        controller = BinaryClassificationController(is_right, precision, 1 - MAX_ERROR, ASSURANCE)
        controller.calibrate(x, (x.argmax(axis=1) == y) * 1)
        if controller.best_predict_param is None:
            return np.ones(len(new), bool)
        return controller.predict(new) == 0

    def figures(abstains):
        wrong = (new.argmax(axis=1) != new_y)[~abstains]
        return f"answers {np.mean(~abstains):.1%}, error {wrong.mean():.2%}"

    race(
        {
            "ours, max_error": lambda: decided(y, x, new, max_error=MAX_ERROR).abstain,
            "ours, with assurance": lambda: (
                decided(y, x, new, max_error=MAX_ERROR, assurance=ASSURANCE).abstain
            ),
            "MAPIE, Learn then Test": by_mapie,
        },
        figures,
    )


def on_few_rows(y, x, new_y, new, rows=300):
    losses = {
        method: [
            calibration.nll(new_y, calibration.fit_calibrator(y[part], x[part], method)(new))
            for part in np.arange(len(y) // rows * rows).reshape(-1, rows)
        ]
        for method in ("temperature", "structured", "auto")
    }
    print(f"  mean NLL from {rows} rows:", *(f"{k} {np.mean(v):.4f}" for k, v in losses.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", metavar="FILE")
    files = parser.parse_args().files
    warnings.simplefilter("ignore")
    print(
        *(f"{p} {importlib.metadata.version(p)}" for p in ("mapie", "probmetrics", "scikit-learn"))
    )
    for file in files:
        print(f"\n{file}")
        with np.load(file) as saved:
            rows = [
                saved[f"{part}_{what}"] for part in ("val", "test") for what in ("labels", "logits")
            ]
        for job in (calibrators, sets, abstention, on_few_rows):
            job(
                rows[0].astype(int),
                rows[1].astype(np.float32),
                rows[2].astype(int),
                rows[3].astype(np.float32),
            )
