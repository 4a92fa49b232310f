"""Four copies of each row, in a group, tell as much as the originals alone."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest

from keras_mixcal import InputError, calibration
from keras_mixcal.callbacks import CalibrationLogger
from keras_mixcal.data import Split
from keras_mixcal.errors import no_calibration_warnings
from keras_mixcal.experiments.evaluate.robustness_checks import RobustnessChecks
from keras_mixcal.experiments.evaluate.settings import EvaluationSettings
from keras_mixcal.reporting import Entry, robustness_text
from keras_mixcal.robustness import (
    Findings,
    GeneratedCorruptions,
    evaluate_attacks,
    evaluate_corruptions,
    sweep_lambda,
)
from keras_mixcal.robustness.corruptions.sets import OTHER_ORDER
from keras_mixcal.robustness.results import interval_of_gain, interval_over_images
from keras_mixcal.robustness.rows import gather
from support import (
    Batches,
    drawn_logits,
    lambda_model,
    logits_passer,
    pixel_classifier,
    write_corruption_folder,
)

ROWS = 80
SOURCES = np.random.default_rng(0).permutation(np.repeat(np.arange(ROWS), 4))
ALONE, REPEATED = (np.arange(ROWS), None), (SOURCES, SOURCES.astype(str))
X = np.random.default_rng(1).uniform(-1, 1, (ROWS, 4, 4)).astype("float32")
Y = np.random.default_rng(2).integers(3, size=ROWS)


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    head = keras.layers.Dense(3, "softmax", kernel_initializer="zeros")
    return lambda_model(keras.Sequential([keras.Input((4, 4)), keras.layers.Flatten(), head]))


def dimmed(rows):
    options = {"value_range": (-1, 1), "kinds": "contrast", "severities": [1, 2]}
    return GeneratedCorruptions(X[rows], Y[rows], **options)


def assert_as_wide(repeated, alone):
    """Counting rows would halve the width."""
    assert np.ptp(alone) > 0
    assert np.ptp(repeated) == pytest.approx(np.ptp(alone), rel=0.2)


def test_under_attack():
    y, logits = drawn_logits(ROWS, 3)
    options = {"eps": 0.5, "value_range": None, "attack": "fgsm", "queries": 0}
    found = evaluate_attacks(
        logits_passer(3), logits[SOURCES], y[SOURCES], groups=SOURCES, **options
    ).metrics
    for figure in (found["clean"], found["by_eps"][0]["fgsm"]):
        alone = calibration.exact_interval(figure["accuracy"] * ROWS, ROWS)
        assert figure["interval"] == pytest.approx(alone, abs=0.005)


def test_under_corruption(model):
    alone, repeated = (
        evaluate_corruptions(model, dimmed(rows), groups=groups, limit=300).metrics
        for rows, groups in (ALONE, REPEATED)
    )
    assert_as_wide(repeated["mean"]["interval"], alone["mean"]["interval"])
    assert repeated["noise_floor"] == pytest.approx(alone["noise_floor"], rel=0.25)


def test_in_the_sweep(model):
    def sweep(rows, groups, order=slice(None)):
        options = {"corruptions": dimmed(rows[order]), "lambdas": 2, "ensembles": [], "limit": 300}
        return sweep_lambda(model, X[rows], Y[rows], groups=groups, **options)

    alone, repeated = sweep(*ALONE), sweep(*REPEATED)
    for key in ("interval", "gain_interval"):
        assert_as_wide(
            *(s.metrics["candidates"]["lam=0.5"]["corrupted_test"][key] for s in (repeated, alone))
        )
    assert OTHER_ORDER not in repeated.warnings
    assert OTHER_ORDER in sweep(*REPEATED, order=slice(None, None, -1)).warnings


def test_in_the_difference_between_two_models():
    own, other = np.random.default_rng(0).random((2, ROWS))
    mean = {"accuracy": 0.5, "interval": [0, 1], "ece": None, "calibrated_ece": None}
    metrics = {"source": "fog", "mean": mean}
    entries = [
        Entry(name, None, findings=[Findings("corruptions", metrics, (), each[SOURCES], SOURCES)])
        for name, each in (("first", other), ("second", own))
    ]
    ends = robustness_text.side_by_side(entries)[0].rows[1][2].split("\n")[1].split(" to ")
    reach = 100 * 1.96 * np.std(own - other) / np.sqrt(ROWS)
    assert_as_wide(np.array(ends, float), [-reach, reach])


def test_groups_that_show_no_spread():
    ones = np.ones(len(SOURCES))
    assert interval_over_images(ones, ones, SOURCES) == pytest.approx([0.025 ** (1 / ROWS), 1])
    assert interval_of_gain(SOURCES % 2, ones, np.zeros_like(SOURCES)) is None


def test_a_limit_keeps_each_row_with_its_group():
    x, y = SOURCES[:, None].astype("float32"), Y[SOURCES]
    for data in ((x, y), (Batches(x, y, size=32), None)):
        inputs, _, ids = gather(*data, limit=50, groups=SOURCES)
        np.testing.assert_array_equal(ids[:, None] == ids, inputs == inputs.T)
    with pytest.raises(InputError, match="each of the 320 rows"):
        gather(x, y, limit=50, groups=SOURCES[:50])


@pytest.mark.parametrize("step", [1, -1])
def test_a_folder_gets_the_groups_only_in_the_order_of_the_test_rows(step, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
    labels, groups = np.arange(12) % 3, np.arange(12) // 4
    write_corruption_folder(tmp_path / "c", images[::step], labels[::step], ["fog"])
    subject = SimpleNamespace(
        data=SimpleNamespace(test=Split(images, labels), value_range=(0, 255)),
        file=SimpleNamespace(as_inputs=np.asarray),
        model_ids=np.arange(3),
        validation=lambda: (images, labels),
    )
    settings = EvaluationSettings([tmp_path], corruptions=str(tmp_path / "c"))
    checks = RobustnessChecks(subject, settings)
    with no_calibration_warnings():
        (found,) = checks.findings(pixel_classifier(), None, groups)
    assert (found.groups is None) == (OTHER_ORDER in found.warnings) == (step == -1)


def test_the_logger_scores_no_row_with_a_temperature_that_its_copy_fitted():
    y, logits = np.array([0, 0, 0, 0, 1]), np.outer([1, 2, 3, 4, 2], [1.0, 0, 0])
    rows = SOURCES[SOURCES < 5]
    logger = CalibrationLogger(logits[rows], y[rows], groups=rows)
    logger.set_model(logits_passer(3))
    logger.prepare()
    left_out = calibration.nll(y, calibration.cross_fit(y, logits))
    by_row = calibration.nll(y[rows], calibration.cross_fit(y[rows], logits[rows]))
    assert logger.measure()["val_calibrated_nll"] == pytest.approx(left_out, rel=0.01)
    assert left_out > 1.05 * by_row
    with pytest.raises(InputError, match="each of the 5 rows"):
        CalibrationLogger(logits, y, groups=rows)
