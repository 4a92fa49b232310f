"""`mixcal.load` gives the answers of `mixcal-cli predict`, and shows what its folder says."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image

import keras_mixcal as mixcal
from keras_mixcal.data import Split
from keras_mixcal.experiments import EvaluationSettings, calibrate_file, store
from keras_mixcal.experiments.evaluate.unknown_inputs import score_unknown
from keras_mixcal.serving.model_file import ModelFile
from support import FIXTURES, drawn_logits, pixel_classifier, read_json, run_cli, run_python

SAMPLES = FIXTURES / "format-1"
pytestmark = pytest.mark.usefixtures("in_empty_folder", "undrawn_reports")


@pytest.fixture(scope="module")
def run():
    return mixcal.load(SAMPLES / "photos-run")


def assert_as_the_command(answers, names, *arguments):
    result = run_cli("predict", *arguments, "--json", "--top-k", len(names))
    records = json.loads(result.stdout)["predictions"]
    assert [record["path"] for record in records] == list(answers.ids)
    for row, record in enumerate(records):
        assert record.get("error") == answers.errors.get(row)
        assert record.get("decision", record.get("class")) == answers.classes[row]
        if "error" in record:
            continue
        confidences = {entry["class"]: entry["confidence"] for entry in record["top"]}
        assert [confidences[name] for name in names] == [
            round(p, 6) for p in answers.probabilities[row].tolist()
        ]
        assert [entry["class"] for entry in record["top"][:2]] == list(answers.top[row])
        assert set(record["set"]) == set(np.array(names)[answers.sets[row]])
        assert record["abstain"] == answers.abstain[row]
        if "unknown" in record:
            assert record["unknown"] == answers.unknown[row]
            assert record["familiarity"] == answers.familiarity[row].round(6)


def test_a_run_answers_as_the_command_and_an_unreadable_file_keeps_its_row(run):
    shutil.copytree(SAMPLES / "photos", "new")
    Path("new/bee/1.png").write_bytes(b"cut short")
    Path("costs.csv").write_text(",ant,bee,cow\nant,0,1,1\nbee,3,0,3\ncow,1,1,0\n")
    asked = {"coverage": 0.7, "min_confidence": 0.4, "costs": "costs.csv", "class_shares": "auto"}
    with pytest.warns(UserWarning, match=r"1\.png \(not an image"):
        answers = run.predict("new", top_k=2, **asked)
    flags = [word for key, value in asked.items() for word in (f"--{key.replace('_', '-')}", value)]
    assert_as_the_command(answers, run.class_names, run.folder, "new", *flags)
    (row,) = answers.errors
    assert Path(answers.ids[row]) == Path("new/bee/1.png")
    assert np.isnan(answers.probabilities[row]).all()
    assert answers.abstain[row]
    assert (answers.labels[row], list(answers.top[row])) == (3, [None, None])
    with pytest.warns(UserWarning, match="cannot be read"):
        assert list(run.predict("new/bee/1.png", coverage=0.7).classes) == [None]


def test_pil_images_and_arrays_are_answered_as_their_files_by_several_threads(run):
    paths = sorted((SAMPLES / "photos").glob("*/[01].png"))
    with Image.open(paths[0]) as image:
        exif = Image.Exif()
        exif[0x0112] = 6  # on its side, as a phone stores it
        image.resize((200, 120)).save("turned.jpg", exif=exif)
    files = [*paths, Path("turned.jpg")]
    expected = run.predict(files).probabilities
    images = list(map(Image.open, files))
    np.testing.assert_array_equal(run.predict(images).probabilities, expected)
    pixels = np.array(images[:-1])
    np.testing.assert_allclose(run.predict(pixels).probabilities, expected[:-1], atol=1e-6)
    with ThreadPoolExecutor(4) as pool:
        alone = [answers.probabilities[0] for answers in pool.map(run.predict, images)]
    np.testing.assert_allclose(alone, expected, atol=1e-6)
    for image in images:
        image.close()


def test_a_run_of_floats_takes_floats_and_refuses_pixels(run):
    shutil.copytree(run.folder, "run")
    config = read_json("run/config.json")
    config["data"]["value_range"] = None
    Path("run/config.json").write_text(json.dumps(config))
    of_floats = mixcal.Run("run", run.model)
    x = np.random.default_rng(0).random((3, *run.model.input_shape[1:]), np.float32)
    expected = run.model.decide(x).probabilities
    np.testing.assert_array_equal(of_floats.predict(x).probabilities, expected)
    for pixels in (x.astype(np.uint8), SAMPLES / "photos"):
        with pytest.raises(mixcal.InputError, match="not 8-bit pixels"):
            of_floats.predict(pixels)


@pytest.mark.filterwarnings("ignore:The temperature stops")
def test_a_runs_own_test_rows_are_known_in_their_own_scale():
    x = np.random.default_rng(0).integers(17, size=(200, 8, 8, 3), dtype=np.uint8)  # as `digits`
    y = np.arange(200) % 3
    model = mixcal.calibrate(pixel_classifier(), x[:100], y[:100], groups="none")
    Path("run").mkdir()
    model.save("run/model.keras")
    data = {"source": "digits", "image_shape": [8, 8, 3], "value_range": [0, 16]}
    store.config.write(Path("run"), {"data": data})
    np.savez("white.npz", x=np.full((4, 8, 8, 3), 255, np.uint8))
    file = ModelFile(Path("run/model.keras"), loaded=model)
    tested = SimpleNamespace(file=file, data=SimpleNamespace(test=Split(x[100:], y[100:])))
    settings = EvaluationSettings([Path("run")], unknown="white.npz", unknown_rate=0.1)
    figures = score_unknown(Path("run"), settings, tested)["familiarity"]
    assert figures["false_alarms"] == model.decide(x[100:], unknown_rate=0.1).unknown.mean() < 0.3


def test_a_calibration_takes_scores_as_files_frames_and_arrays():
    pandas = pytest.importorskip("pandas")
    calibration, file = mixcal.load(SAMPLES / "calibration"), SAMPLES / "scores.csv"
    answers = calibration.predict(file, top_k=2, coverage=0.8, min_confidence=0.5)
    flags = ["--coverage", 0.8, "--min-confidence", 0.5]
    assert_as_the_command(answers, ["a", "b", "c"], calibration.folder, file, *flags)
    frame = pandas.read_csv(file)
    logits = frame[["logit_a", "logit_b", "logit_c"]].to_numpy()
    for scores in (frame[frame.columns[::-1]], logits, logits.tolist(), pandas.DataFrame(logits)):
        np.testing.assert_allclose(calibration.predict(scores).probabilities, answers.probabilities)
    assert list(calibration.predict(frame.set_index("id")).ids) == list(frame["id"])
    assert list(calibration.predict(frame.drop(columns="id")[4:6]).ids) == ["4", "5"]
    assert list(calibration.predict(logits[0]).classes) == [answers.classes[0]]
    assert list(calibration.predict(SAMPLES.glob("scores.csv")).ids) == list(answers.ids)
    with pytest.raises(mixcal.InputError, match="an array or a DataFrame"):
        calibration.predict({"a": 1})
    frame.loc[3] = None
    with pytest.raises(mixcal.InputError, match=r"Line 5 has nothing.*`inputs` counts as line 2"):
        calibration.predict(frame)
    with pytest.raises(mixcal.InputError, match="holds no model"):
        _ = calibration.model


def test_a_calibration_loads_no_keras():
    code = """
import sys, keras_mixcal as mixcal
run = mixcal.load(sys.argv[1])
print(run.predict([[0, 9, 0]]).classes[0], run.verdict.status, "keras" in sys.modules)
"""
    printed = run_python("-c", code, SAMPLES / "calibration").stdout
    assert printed.split() == ["b", "inconclusive", "False"]


def test_a_loaded_folder_shows_the_verdict_that_was_printed_with_its_names_as_text(monkeypatch):
    labels, logits = drawn_logits(600, 2)
    logits[:, 1] += 4
    np.savez("s.npz", logits=logits, labels=labels, class_names=["<b>x", "<script>"])
    entry = calibrate_file(
        Path("s.npz"), Path("a&b"), method="temperature", num_bins=7, coverage=0.8
    )
    loaded = mixcal.load("a&b")
    monkeypatch.chdir("..")
    assert loaded.verdict == entry.evaluation.verdict
    assert loaded.evaluation.metrics["conformal"] == entry.evaluation.metrics["conformal"]
    accuracy = entry.evaluation.metrics["test"]["calibrated_accuracy"]
    assert repr(loaded) == f"<Run a&b: 2 classes, {accuracy:.1%} accuracy>"
    page = BeautifulSoup(loaded._repr_html_(), "html.parser")
    assert "<b>x" in loaded.verdict.findings[0].text
    assert loaded.verdict.findings[0].text in page.text
    assert loaded.verdict.headline in page.text
    assert len(page.select("img")) == 2
    assert not page.select("style, link, script, b")
    assert pickle.loads(pickle.dumps(loaded)).class_names == ["<b>x", "<script>"]


def test_a_file_predicts_and_says_that_it_has_no_figures():
    file = mixcal.load(SAMPLES / "vectors-run" / "model.keras")
    x = np.random.default_rng(0).normal(size=(5, file.model.input_shape[1]))
    frame = pytest.importorskip("pandas").DataFrame(x)
    np.testing.assert_array_equal(file.predict(frame).labels, file.predict(x).labels)
    assert list(file.predict(x).classes) == [
        file.class_names[k] for k in file.model.decide(x).labels
    ]
    assert file._repr_html_() is None
    with pytest.raises(mixcal.InputError, match="keeps no figures"):
        _ = file.verdict


@pytest.mark.parametrize(
    ("name", "message"),
    [("nowhere", "does not exist"), ("stopped", "`resume`"), ("scores.csv", "neither a run's")],
)
def test_what_is_no_run_is_refused_at_once(name, message):
    with pytest.raises(mixcal.InputError, match=message):
        mixcal.load(SAMPLES / name)
