"""Measures how well a model tells unknown inputs from its own kind."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.unknown import Unknown
from keras_mixcal.calibration.ranking import roc_auc
from keras_mixcal.calibration.shift.known_data import UNKNOWN_RATE
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.csv_table import TABLE_ENDINGS
from keras_mixcal.data.kinds.base import BATCH_ROWS, is_npz, rows_of_npz
from keras_mixcal.data.readers import read_data
from keras_mixcal.data.request import Request
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.apply.prediction import FilePredictor
from keras_mixcal.experiments.apply.predictor import Batch, PredictionSettings, Predictor
from keras_mixcal.experiments.apply.run import open_predictor
from keras_mixcal.experiments.evaluate.model_under_test import ModelUnderTest
from keras_mixcal.experiments.evaluate.settings import EvaluationSettings

MOST_ROWS = 2000


def score_unknown(
    target: Path, settings: EvaluationSettings, tested: ModelUnderTest | None
) -> dict[str, Any]:
    """Return the `unknown` entry of `metrics.json`. Without `tested`, held-out rows are known."""
    rate = settings.unknown_rate or UNKNOWN_RATE
    most = settings.limit or MOST_ROWS
    asked = PredictionSettings(target, input_range=settings.input_range, unknown_rate=rate)
    predictor = open_predictor(asked, model=None if tested is None else tested.file.model)
    scorer = predictor.scorer
    assert scorer.known is not None
    held_out = scorer.known.strangeness, -scorer.held_out(Policy()).needed("answers")[0]
    known = held_out
    if tested is not None:
        assert isinstance(predictor, FilePredictor)
        rows = tested.file.as_inputs(tested.data.test.inputs[_sample(len(tested.data.test), most)])
        starts = range(0, len(rows), BATCH_ROWS)
        known = _scores(predictor.outputs(rows[start : start + BATCH_ROWS]) for start in starts)
    unknown = _scores(batch.scored for batch in _batches(predictor, str(settings.unknown), most))
    limits = Unknown.at(scorer.known, rate).highest_strangeness, np.quantile(held_out[1], 1 - rate)
    figures = {
        name: {
            "auroc": roc_auc(ordinary, strange),
            "caught": float(np.mean(strange > limit)),
            "false_alarms": float(np.mean(ordinary > limit)),
        }
        for name, ordinary, strange, limit in zip(
            ("familiarity", "top_probability"), known, unknown, limits, strict=True
        )
    }
    return {
        "source": settings.unknown,
        "rows": len(unknown[0]),
        "known_rows": len(known[0]),
        "rate": rate,
        **figures,
    }


def _batches(predictor: Predictor, source: str, most: int) -> Iterable[Batch]:
    """Score all of a file of scores, or at `most` so many inputs of a model."""
    if not isinstance(predictor, FilePredictor):
        return predictor.batches(source)
    if predictor.preparation is not None:
        batches = predictor.kind.read(Path(source), predictor.form)
        no_rows = predictor.kind.blank_rows(predictor.form)[:0]
        rows = np.concatenate([no_rows, *(batch.inputs for batch in batches)])
    elif not Path(source).exists() or Path(source).suffix.lower() in TABLE_ENDINGS:
        data = read_data(Request(source, to_train_on=False))
        rows = (data.test or data.train).inputs
    elif is_npz(source):
        rows = rows_of_npz(source)
    else:
        files = predictor.kind.files_in([source])
        return predictor.batches([files[at] for at in _sample(len(files), most)])
    return predictor.of_arrays(rows[_sample(len(rows), most)], source)


def _sample(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _scores(scored: Iterable[ModelOutputs | None]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's strangeness, and its confidence negated, so that both rise for unknown rows."""
    parts = [(rows.strangeness, -rows.calibrated.max(axis=1)) for rows in scored if rows]
    if not parts:
        raise InputError("None of the unknown inputs can be read.")
    strangeness, doubt = map(np.concatenate, zip(*parts, strict=True))
    return strangeness, doubt
