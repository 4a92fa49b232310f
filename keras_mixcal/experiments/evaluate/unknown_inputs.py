"""Measures how well a model tells unknown inputs from its own kind."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.unknown import Unknown
from keras_mixcal.calibration.ranking import roc_auc
from keras_mixcal.calibration.shift.known_data import UNKNOWN_RATE
from keras_mixcal.data.csv_table import TABLE_ENDINGS
from keras_mixcal.data.readers import Request, checked_reader
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.opening import predictor_and_files
from keras_mixcal.experiments.apply.prediction import FilePredictor
from keras_mixcal.experiments.apply.records import Batch, PredictionSettings
from keras_mixcal.experiments.evaluate.settings import EvaluationSettings

MOST_ROWS = 2000


def score_unknown(
    target: Path, settings: EvaluationSettings, known_rows: np.ndarray | None
) -> dict[str, Any]:
    """Return the `unknown` entry of `metrics.json`. By default the held-out rows are known."""
    source, rate, most = (
        Path(settings.unknown or ""),
        settings.unknown_rate or UNKNOWN_RATE,
        settings.limit or MOST_ROWS,
    )
    is_table = source.suffix.lower() in TABLE_ENDINGS and not store.calibration.is_one(target)
    are_files = source.exists() and not is_table
    asked = PredictionSettings(target, input_range=settings.input_range, unknown_rate=rate)
    predictor, files = predictor_and_files(asked, [source] if are_files else [])
    assert predictor.scorer.known is not None

    def some(count: int) -> np.ndarray:
        return np.sort(np.random.default_rng(0).permutation(count)[:most])

    if not isinstance(predictor, FilePredictor):
        batches = predictor.batches([str(source)])
    elif are_files and source.suffix.lower() != ".npz":
        batches = predictor.batches([files[at] for at in some(len(files))])
    else:
        if are_files:
            rows = predictor.arrays_in(str(source))
        else:
            request = Request(settings.unknown or "", to_train_on=False)
            data = checked_reader(request).read(request)
            rows = (data.test or data.train).inputs
        batches = predictor.of_arrays(rows[some(len(rows))], str(source))

    held_out = (
        predictor.scorer.known.strangeness,
        -predictor.scorer.held_out(Policy()).needed("answers")[0],
    )
    own = held_out
    if known_rows is not None and isinstance(predictor, FilePredictor):
        own = _scores(predictor.of_arrays(known_rows[some(len(known_rows))], "the test rows"))
    unknown = _scores(batches)
    limits = (
        Unknown.at(predictor.scorer.known, rate).highest_strangeness,
        np.quantile(held_out[1], 1 - rate),
    )
    figures = {
        name: {
            "auroc": roc_auc(ordinary, strange),
            "caught": float(np.mean(strange > limit)),
            "false_alarms": float(np.mean(ordinary > limit)),
        }
        for name, ordinary, strange, limit in zip(
            ("familiarity", "top_probability"), own, unknown, limits, strict=True
        )
    }
    return {
        "source": settings.unknown,
        "rows": len(unknown[0]),
        "known_rows": len(own[0]),
        "rate": rate,
        **figures,
    }


def _scores(batches: Iterable[Batch]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's strangeness, and its confidence negated, so that both rise for unknown rows."""
    parts = [(b.scored.strangeness, -b.scored.calibrated.max(axis=1)) for b in batches if b.scored]
    if not parts:
        raise InputError("None of the unknown inputs can be read.")
    first, second = map(np.concatenate, zip(*parts, strict=True))
    return first, second
