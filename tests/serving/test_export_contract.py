"""What an export's JSON states holds in every runtime, and so do its answers on broken inputs."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

import keras_mixcal as mixcal
from keras_mixcal.serving.formats import format_for
from support import EXPORT_FILES, blobs, drawn_logits, mlp, read_json, run_cli

pytestmark = [
    pytest.mark.usefixtures("in_empty_folder", "undrawn_reports"),
    pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning"),
]
BROKEN = [np.nan, np.inf, -np.inf, 3e38, 1e20]
ASKED = {"coverage": 0.5, "min_confidence": 0.2, "unknown_rate": 0.05}
FLAGS = [word for key, value in ASKED.items() for word in (f"--{key.replace('_', '-')}", value)]


def printed(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def assert_only_broken_rows_fail_safe(name, like, sound, values):
    """Every second row gets one of the values."""
    sound = np.float32(sound[: 2 * len(values)])
    x = sound.copy()
    x.reshape(len(x), -1)[::2, 1] = values
    run = format_for(Path(name), None, keras.backend.backend()).run
    before, after = (run(Path(name), like, [rows]) for rows in (sound, x))
    for old, new in zip(before, after, strict=True):
        np.testing.assert_array_equal(new[1::2], old[1::2])
    np.testing.assert_allclose(after[0][::2], 1 / 3, rtol=1e-6)
    for ordinary, answers in zip(before[1:], after[1:], strict=True):
        assert answers[::2].all()
        assert not ordinary[::2].all()


@pytest.mark.parametrize("name", EXPORT_FILES)
def test_a_network_that_hides_a_broken_input_still_abstains(name):
    x, y = blobs(200)
    hiding = [layers.ReLU(6.0), layers.Dense(8, "relu"), layers.LayerNormalization()]
    model = mixcal.calibrate(keras.Sequential([keras.Input((4,)), *hiding, layers.Dense(3)]), x, y)
    served = mixcal.export(model, name, class_shares=[0.8, 0.1, 0.1], **ASKED)
    assert_only_broken_rows_fail_safe(name, served, x, [*BROKEN, -3e38])


@pytest.mark.parametrize("name", EXPORT_FILES)
@pytest.mark.parametrize(("key", "more"), [("logits", []), ("probs", [7.0, -1.0])])
def test_a_calibration_abstains_on_what_are_no_scores(key, more, name):
    y, scores = drawn_logits(300, 3)
    scores = scores if key == "logits" else mixcal.calibration.softmax(scores)
    np.savez("scores.npz", labels=y, **{key: scores})
    printed("calibrate", "scores.npz", "--method", "temperature", "--out", "folder")
    printed("export", "folder", "--out", name, *FLAGS)
    given = keras.Input((3,), name="scores")
    names = [each["name"] for each in read_json(f"{name}.json")["outputs"]]
    like = keras.Model(given, [layers.Identity(name=each)(given) for each in names])
    assert_only_broken_rows_fail_safe(name, like, scores, BROKEN + more)


def dim_light_model():
    """The second class is the likelier where a pixel's mean is above 0.5."""
    head = layers.Dense(2, "softmax", name="probabilities")
    model = keras.Sequential([keras.Input((4, 4, 3)), layers.Flatten(), head])
    head.set_weights([np.tile([0, 4 / 48], (48, 1)), np.array([0, -2])])
    return model


@pytest.mark.parametrize(
    ("low", "high", "stated"),
    [(0.1, 0.9, [0, 1]), (-0.8, 1, [-1, 1]), (3, 240, [0, 255]), (-2, 2.6, None), (0, 16, None)],
)
def test_the_range_is_that_of_the_sample(low, high, stated):
    sample = np.linspace(low, high, 96).reshape(2, 4, 4, 3)
    mixcal.export(dim_light_model(), "served.keras", sample=sample)
    assert read_json("served.keras.json")["preprocessing"].get("value_range") == stated


def test_predict_and_evaluate_follow_the_range_of_an_export_and_of_its_export():
    mixcal.export(dim_light_model(), "first.keras", input_range=(0, 1))
    printed("export", "first.keras", "--out", "served.keras")
    pixels = np.arange(5, 255, 10, dtype=np.uint8).repeat(48).reshape(-1, 4, 4, 3)
    Image.fromarray(pixels[5]).save("dim.png")
    (record,) = printed("predict", "served.keras", "dim.png")["predictions"]
    assert record["confidence"] == pytest.approx(1 / (1 + np.exp(4 * 55 / 255 - 2)), abs=1e-5)

    y = (pixels[:, 0, 0, 0] > 127).astype(int)
    for x in (pixels, pixels / 255):
        np.savez("d.npz", x_test=x, y_test=y)
        assert printed("evaluate", "served.keras", "--data", "d.npz")["test"]["accuracy"] == 1
    np.savez("d.npz", x_test=np.float32(pixels) + 20, y_test=y)
    assert "from 0 to 1" in run_cli("evaluate", "served.keras", "--data", "d.npz").stderr


def outputs_by_name(name, x):
    """Run a file as a server does, which knows only the names in the JSON."""
    (given,) = read_json(f"{name}.json")["inputs"]
    if name.endswith(".keras"):
        model = keras.saving.load_model(name)
        return {model.output_names[0]: model.predict_on_batch(x)}
    if name.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(name)
        return {session.get_outputs()[0].name: session.run(None, {given["name"]: x})[0]}
    if name.endswith(".tflite"):
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(name).get_signature_runner("serving_default")(**{given["name"]: x})
    import tensorflow as tf

    loaded = tf.saved_model.load(name)
    assert tf.is_tensor(loaded.serve(x))
    return loaded.signatures["serving_default"](**{given["name"]: x})


@pytest.mark.parametrize("name", EXPORT_FILES)
def test_a_lone_output_has_the_name_in_the_json(name):
    model, x = mlp("softmax"), np.float32(blobs(5)[0])
    mixcal.export(model, name)
    assert [each["name"] for each in read_json(f"{name}.json")["outputs"]] == ["probabilities"]
    found = outputs_by_name(name, x)["probabilities"]
    np.testing.assert_allclose(found, model.predict_on_batch(x), atol=1e-5)


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("asked", [{}, {"min_confidence": 0.5}])
def test_litert_keeps_a_fixed_number_of_rows(asked):
    from ai_edge_litert.interpreter import Interpreter

    model = keras.Sequential([keras.Input((4,), batch_size=1), layers.Dense(3)])
    mixcal.export(model, "model.tflite", **asked)
    (stored,) = Interpreter("model.tflite").get_input_details()
    described = read_json("model.tflite.json")
    assert stored["shape_signature"].tolist() == described["inputs"][0]["shape"] == [1, 4]
    assert described["outputs"][0]["shape"] == [1, 3]
