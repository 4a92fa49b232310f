"""A calibrated model and its export hold none of the data that training has to keep."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mixcal as mixcal
from keras_mixcal.calibration.shift.distance import HUGE
from support import blobs, mlp

pytestmark = [
    pytest.mark.usefixtures("in_empty_folder"),
    pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning"),
]


def holds(path, row):
    """Whether a `.keras` file has a row's first value, as a float32 or in its config."""
    with zipfile.ZipFile(path) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    value = np.float32(row[0])
    return value.tobytes() in content or json.dumps(float(value)).encode() in content


def test_the_mean_row_of_mixup_dt_stays_with_its_wrapper():
    x, y = blobs(60)
    mixer = mixcal.layers.MixUpDT(mean_image=x[0], mean_label=[0.2, 0.3, 0.5])
    wrapper = mixcal.MixupTraining(mlp(), mixer=mixer)
    wrapper.save("wrapper.keras")
    mixcal.calibrate(wrapper, x, y).save("model.keras")
    mixcal.export(wrapper, "served.keras")
    assert [path.name for path in Path().glob("*.keras") if holds(path, x[0])] == ["wrapper.keras"]


def test_the_pool_of_mixup_inference_is_never_exported():
    x, y = blobs(60)
    model = mixcal.calibrate(mixcal.inference.mixup_inference(mlp(), x, draws=1), x, y)
    with pytest.raises(mixcal.InputError, match="cannot be exported"):
        mixcal.export(model, "served.keras", coverage=0.9)
    assert not [*Path().iterdir()]


def test_a_stored_description_that_holds_a_row_is_not_exported():
    x, y = blobs(60)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    model = mixcal.calibrate(model, x, np.append(y[1:] % 2, 2), method="temperature")
    mixcal.export(model, unknown_rate=0.1)
    distance = model.known.distance
    means = np.vstack([distance.means, distance.prepared(np.float32(x[-1:]))])
    model.known = replace(model.known, distance=replace(distance, means=means), reach=HUGE)
    with pytest.raises(mixcal.InputError, match="the only row of a class"):
        mixcal.export(model, unknown_rate=0.1)
