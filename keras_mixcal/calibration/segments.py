"""The figures and the status of each segment of the test rows, such as a site or a camera."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keras_mixcal.calibration.checks import run_checks
from keras_mixcal.calibration.evaluation import Evaluation
from keras_mixcal.calibration.groups import groups_among
from keras_mixcal.calibration.sampling_noise import share_interval
from keras_mixcal.calibration.top_label import Stage, Top
from keras_mixcal.calibration.verdict import all_faults


def with_segments(evaluation: Evaluation, by: str, segments: Mapping[str, Any]) -> Evaluation:
    """Add each segment's figures, the worst first. All share one chance of a false alarm."""
    test, names = evaluation.test, evaluation.class_names
    top, probs = Stage.of(evaluation.stages[1])
    # No model is calibrated on rows that were picked by their class.
    tells_class = len(segments) > 1 and not any(np.ptp(test.labels[r]) for r in segments.values())
    scored: list[dict[str, Any]] = []
    for name, rows in segments.items():
        labels, groups = test.labels[rows], groups_among(test.groups, rows)
        predicted, confidence = top.predicted[rows], top.confidence[rows]
        stage = Stage(Top(predicted, confidence), None if probs is None else probs[rows])
        checks = run_checks(labels, stage, names, groups, parts=len(segments))
        scored.append(
            {
                "name": name,
                "rows": len(rows),
                "accuracy": float(np.mean(predicted == labels)),
                "interval": list(share_interval(predicted == labels, groups)),
                "mean_confidence": float(confidence.mean()),
                "status": "inconclusive" if tells_class else checks["status"],
                "reason": "picked by class" if tells_class else all_faults(checks),
            }
        )
    scored.sort(key=lambda part: (part["status"] != "miscalibrated", part["interval"][1]))
    return replace(evaluation, metrics={**evaluation.metrics, "by": by, "segments": scored})
