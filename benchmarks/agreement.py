"""Prints our measures and calibrators beside those of other libraries, on one file of logits.

    python benchmarks/agreement.py runs/cifar10-erm/predictions.npz

The file holds val_logits, val_labels, test_logits and test_labels, of three classes or more.
"""

import sys
from collections.abc import Iterator

import netcal.binning
import netcal.metrics
import netcal.scaling
import numpy as np
import relplot
import torch
from mapie.classification import SplitConformalClassifier
from scipy import special
from sklearn import metrics as sklearn_metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from torchmetrics.functional.classification import multiclass_calibration_error

from keras_mixcal import calibration

BINS = 15
Row = tuple[str, float, dict[str, float]]


class GivenProbabilities(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its probabilities."""

    def fit(self, probs: np.ndarray, labels: np.ndarray) -> "GivenProbabilities":
        self.classes_ = np.arange(probs.shape[1])
        return self

    def predict_proba(self, probs: np.ndarray) -> np.ndarray:
        return probs

    def predict(self, probs: np.ndarray) -> np.ndarray:
        return probs.argmax(axis=1)


def by_torchmetrics(y: np.ndarray, probs: np.ndarray, norm: str = "l1", bins: int = BINS) -> float:
    tensors = torch.from_numpy(probs), torch.from_numpy(y)
    return float(multiclass_calibration_error(*tensors, probs.shape[1], bins, norm))


def eces(y: np.ndarray, probs: np.ndarray, bins: int = BINS) -> tuple[float, dict[str, float]]:
    top = relplot.multiclass_logits_to_confidences(probs, y, probs=True)
    return calibration.ece(y, probs, bins), {
        "netcal": netcal.metrics.ECE(bins).measure(probs, y),
        "torchmetrics": by_torchmetrics(y, probs, bins=bins),
        "relplot": relplot.metrics.binnedECE(*top, bins),
    }


def measures(y: np.ndarray, probs: np.ndarray) -> Iterator[Row]:
    yield "ECE", *eces(y, probs)
    theirs = netcal.metrics.ECE(BINS, equal_intervals=False).measure(probs, y)
    yield "ECE, equal-mass", calibration.ece(y, probs, BINS, "mass"), {"netcal": theirs}
    yield "ACE", calibration.ace(y, probs), {"netcal": netcal.metrics.ACE(BINS).measure(probs, y)}
    worst = {
        "netcal": netcal.metrics.MCE(BINS).measure(probs, y),
        "torchmetrics": by_torchmetrics(y, probs, "max"),
    }
    yield "maximum error", calibration.mce(y, probs), worst
    by_class = [netcal.metrics.ECE(BINS).measure(p, 1 * (y == k)) for k, p in enumerate(probs.T)]
    yield "class-wise ECE", calibration.classwise_ece(y, probs), {"netcal": np.mean(by_class)}
    top = relplot.multiclass_logits_to_confidences(probs, y, probs=True)
    yield "smooth ECE", calibration.smooth_ece(y, probs), {"relplot": relplot.smECE(*top)}
    yield "NLL", calibration.nll(y, probs), {"sklearn": sklearn_metrics.log_loss(y, probs)}
    theirs = sklearn_metrics.brier_score_loss(y, probs)
    yield "Brier score", calibration.brier(y, probs), {"sklearn": theirs}


def calibrators(
    y_val: np.ndarray, val_logits: np.ndarray, y: np.ndarray, logits: np.ndarray
) -> Iterator[Row]:
    val_probs, probs = special.softmax(val_logits, axis=1), special.softmax(logits, axis=1)
    given = GivenProbabilities().fit(val_probs, y_val)
    in_netcal = {
        "temperature": netcal.scaling.TemperatureScaling(),
        "vector": netcal.scaling.LogisticCalibration(),
        "isotonic": netcal.binning.IsotonicRegression(),
    }
    for method, peer in in_netcal.items():
        # netcal scales the logarithms of probabilities, which matters to vector scaling alone.
        calibrator = calibration.fit_calibrator(y_val, np.log(val_probs), method, penalty=0)
        ours = calibrator(np.log(probs))
        theirs = {"netcal": peer.fit(val_probs, y_val).transform(probs)}
        if method != "vector":
            peer = CalibratedClassifierCV(FrozenEstimator(given), method=method)
            theirs["sklearn"] = peer.fit(val_probs, y_val).predict_proba(probs)
        for title, measure in (("ECE", calibration.ece), ("NLL", sklearn_metrics.log_loss)):
            scores = {name: measure(y, calibrated) for name, calibrated in theirs.items()}
            yield f"{title} after {method}", measure(y, ours), scores

    for coverage in (0.9, 0.95, 0.99):
        threshold = calibration.conformal_threshold(y_val, val_probs, coverage)
        ours = calibration.prediction_sets(probs, threshold)
        peer = SplitConformalClassifier(given, coverage, "lac").conformalize(val_probs, y_val)
        sets, rows = peer.predict_set(probs)[1][..., 0], np.arange(len(y))
        yield f"coverage at {coverage}", ours[rows, y].mean(), {"mapie": sets[rows, y].mean()}
        yield f"set size at {coverage}", ours.sum(1).mean(), {"mapie": sets.sum(1).mean()}


def edges() -> Iterator[Row]:
    """Small inputs on which the definitions part."""
    probs = np.array([[0.95, 0.05, 0], [1, 0, 0], [0, 0, 1.0]])
    yield "ECE with confidence 1", *eces(np.array([0, 1, 2]), probs, bins=10)
    probs = np.array([[0.3, 0.5, 0.2], [0.1, 0.7, 0.2], [0.1, 0.1, 0.8]])
    yield "ECE on a bin's edge", *eces(np.array([0, 1, 2]), probs, bins=2)
    y, probs = np.array([1, 1, 0]), np.array([[0.7, 0.3], [0.3, 0.7], [0.9, 0.1]])
    yield "ECE of two classes", *eces(y, probs, bins=2)
    theirs = sklearn_metrics.brier_score_loss(y, probs)
    yield "Brier of two classes", calibration.brier(y, probs), {"sklearn": theirs}


def main(path: str) -> None:
    with np.load(path) as saved:
        y_val, y = (saved[f"{part}_labels"].astype(int) for part in ("val", "test"))
        val_logits, logits = (saved[f"{part}_logits"].astype(float) for part in ("val", "test"))
    calibrated = calibration.fit_calibrator(y_val, val_logits)(logits)
    sections = {
        "Raw": measures(y, special.softmax(logits, axis=1)),
        "After a temperature": measures(y, calibrated),
        "Calibrators and conformal sets": calibrators(y_val, val_logits, y, logits),
        "Edges": edges(),
    }
    for heading, rows in sections.items():
        print(f"\n{heading}")
        for title, ours, theirs in rows:
            others = "  ".join(f"{name} {value:.6f}" for name, value in theirs.items())
            print(f"  {title:<24}ours {ours:.6f}  {others}")


if __name__ == "__main__":
    main(sys.argv[1])
