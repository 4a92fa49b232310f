"""Holds `MixcalClassifier` against a calibrated `MLPClassifier`, on scikit-learn's bundled sets."""

import warnings

import numpy as np
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_mixcal import MixcalClassifier

warnings.simplefilter("ignore")
mlp = make_pipeline(StandardScaler(), MLPClassifier(max_iter=500, random_state=0))
CONTESTANTS = {"ours": MixcalClassifier(), "MLP": CalibratedClassifierCV(mlp)}

for name in ("iris", "wine", "breast_cancer", "digits"):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    for contestant, estimator in CONTESTANTS.items():
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        found = cross_validate(estimator, x, y, cv=folds, scoring=["neg_log_loss", "accuracy"])
        loss, accuracy = -found["test_neg_log_loss"].mean(), found["test_accuracy"].mean()
        figures = f"log loss {loss:.3f}  accuracy {accuracy:.1%}"
        print(f"{name:14}{contestant:5} {figures}  {np.mean(found['fit_time']):.0f} s a fit")
