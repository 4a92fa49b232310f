"""Holds `MixcalClassifier` against a calibrated `MLPClassifier`.

`bundled` compares them on scikit-learn's own small sets.
`speed` times them in turns on `make_classification`, and then ours on more rows and more classes.
Each fit has a process of its own, so that its peak memory is known. Imports are not timed.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import warnings

import numpy as np
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_mixcal import MixcalClassifier

CASES = {
    "ours": ("ours", 5000, 10),
    "MLP": ("MLP", 5000, 10),
    "50,000 rows": ("ours", 50_000, 10),
    "500 classes": ("ours", 5000, 500),
}


def bundled():
    mlp = make_pipeline(StandardScaler(), MLPClassifier(max_iter=500, random_state=0))
    contestants = {"ours": MixcalClassifier(), "MLP": CalibratedClassifierCV(mlp)}
    for name in ("iris", "wine", "breast_cancer", "digits"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        for contestant, estimator in contestants.items():
            folds = StratifiedKFold(5, shuffle=True, random_state=0)
            found = cross_validate(estimator, x, y, cv=folds, scoring=["neg_log_loss", "accuracy"])
            loss, accuracy = -found["test_neg_log_loss"].mean(), found["test_accuracy"].mean()
            figures = f"log loss {loss:.3f}  accuracy {accuracy:.1%}"
            print(f"{name:14}{contestant:5} {figures}  {np.mean(found['fit_time']):.1f} s a fit")


def one_fit(contestant, rows, classes):
    x, y = datasets.make_classification(
        rows + 5000, 384, n_informative=40, n_classes=classes, random_state=0
    )
    estimator = MixcalClassifier()
    if contestant == "MLP":
        estimator = CalibratedClassifierCV(MLPClassifier(random_state=0))
    started, processor = time.perf_counter(), time.process_time()
    estimator.fit(x[:rows], y[:rows])
    figures = {"s": time.perf_counter() - started, "CPU s": time.process_time() - processor}
    figures["log loss"] = log_loss(y[rows:], estimator.predict_proba(x[rows:]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({**figures, "GB": peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)}))


def speed(turns):
    measured = {case: [] for case in CASES}
    for _ in range(turns):
        for case in CASES:
            line = [sys.executable, __file__, "speed", "--only", case]
            output = subprocess.run(line, check=True, capture_output=True).stdout
            measured[case].append(json.loads(output))
    for case, fits in measured.items():
        medians = ", ".join(f"{np.median([fit[k] for fit in fits]):.3f} {k}" for k in fits[0])
        ratios = [fit["s"] / ours["s"] for fit, ours in zip(fits, measured["ours"], strict=True)]
        print(f"{case:12} {medians}; {np.median(ratios):.2f} times ours")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["bundled", "speed"])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", choices=CASES, help="time one fit, in this process")
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    if asked.only:
        one_fit(*CASES[asked.only])
    elif asked.job == "speed":
        speed(asked.turns)
    else:
        bundled()
