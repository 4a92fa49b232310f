"""New scores pass the checks that those of the calibration did."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special

from keras_mixcal import CalibrationWarning, InputError
from keras_mixcal.data import load_predictions
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.data.predictions import new_scores
from keras_mixcal.data.predictions.new_scores import KnownScores, read_new_scores
from keras_mixcal.experiments import calibrate_file
from keras_mixcal.experiments.apply.predictor import PredictionSettings, ScorePredictor
from support import drawn_logits

pytestmark = pytest.mark.usefixtures("in_empty_folder", "undrawn_reports")
(Y, LOGITS), PAIR = drawn_logits(60, 3), drawn_logits(60, 2)[1]
PROBS, P1 = special.softmax(LOGITS, axis=1), special.softmax(PAIR, axis=1)[:, 1]
SAID, SURE = (P1 > 0.5).astype(int), np.maximum(P1, 1 - P1)
THREE, TWO = KnownScores("abc", True, "abc"), KnownScores("01", False, "01")
TOP = KnownScores("01", False, [""], is_top_only=True)


def table(**columns):
    cells = (np.asarray(column).tolist() for column in columns.values())
    write_csv(Path("t.csv"), list(columns), zip(*cells, strict=True))
    return Path("t.csv")


def abc(values, prefix=""):
    return {prefix + name: column for name, column in zip("abc", values.T, strict=True)}


REFUSED = {
    "percentages": (THREE, abc(100 * PROBS), "percentages"),
    "one faulty probability": (THREE, abc(np.vstack([PROBS, [0.5, 0.2, 0.1]])), "sums to 0.8"),
    "a sigmoid for each class": (THREE, abc(special.expit(LOGITS)), "sum to 1"),
    "a row of totals": (THREE, {"id": ["x", "Total"], **abc(LOGITS[:2])}, "no prediction"),
    "risks": (THREE, abc(np.exp(LOGITS)), "both signs"),
    "a lone risk": (KnownScores("01", True, [""]), {"score": 100 * P1}, "both signs"),
    "the other class": (KnownScores("01", False, ["spam"]), {"prob_ham": 1 - P1}, "'ham'"),
    "no output at all": (KnownScores("01", True, [""]), {"id": Y, "age": LOGITS[:, 0]}, "'age'"),
    "a confidence": (TWO, {"confidence": SURE}, "only the predicted"),
    "a confidence by another name": (TWO, {"pred": SAID, "prob": SURE}, "not higher"),
    "the other class's probability": (TWO, {"pred": SAID, "prob": 1 - P1}, "not higher"),
    "ranks": (
        KnownScores("12", False, "12"),
        {"class_1": SAID, "prob_1": SURE, "class_2": 1 - SAID, "prob_2": 1 - SURE},
        "likeliest",
    ),
    "a logit for a confidence": (TOP, {"pred": SAID, "logit": SURE}, "one `confidence`"),
    "a class's probability for one": (TOP, {"pred": SAID, "prob_1": P1}, "one `confidence`"),
    "the same, by its values": (TOP, {"pred": SAID, "prob": P1}, "one class's probability"),
}


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
@pytest.mark.parametrize(("known", "columns", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_is_not_like_the_calibrations_scores_is_refused(known, columns, cause):
    with pytest.raises(InputError, match=cause):
        list(read_new_scores(table(**columns), known))


def test_probabilities_are_known_by_their_values():
    (rows,) = read_new_scores(table(score=P1), KnownScores("01", True, [""]))
    assert not rows.from_logits
    with pytest.warns(CalibrationWarning, match="all lie in"):
        list(read_new_scores(table(**abc(PROBS, "logit_")), THREE))


def test_a_few_logits_may_look_like_anything(monkeypatch):
    (rows,) = read_new_scores(table(**abc(np.array([[0.9, 0.5, 0.1]]))), THREE)
    assert rows.from_logits
    monkeypatch.setattr(new_scores, "_CELLS_AT_ONCE", 1)
    path = table(**abc(np.vstack([np.resize(LOGITS, (1000, 3)), [0.2, 0.3, 0.5]])))
    assert [rows.from_logits for rows in read_new_scores(path, THREE)] == [True, True]


def test_an_arrays_class_names_say_which_class_a_lone_output_is_for():
    np.savez("new.npz", probs=P1, class_names=["yes", "no"])
    (rows,) = read_new_scores(Path("new.npz"), KnownScores(["no", "yes"], False, [""]))
    np.testing.assert_allclose(rows.outputs[:, 0], P1)


def answers(path):
    return list(ScorePredictor(PredictionSettings(Path("c"))).predict([str(path)]))


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
def test_predicted_numbers_keep_the_order_that_was_stated():
    said = PROBS.argmax(axis=1)
    path = table(label=Y + 1, predicted=said, confidence=PROBS.max(axis=1))
    calibrate_file(path, Path("c"), class_order=["1", "2", "3"])
    new = table(predicted=[1, 2], confidence=[0.8, 0.8])
    assert [record["class"] for record in answers(new)] == ["2", "3"]


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
@pytest.mark.parametrize(("label_column", "levels"), [(None, (0.6, 0.9)), ("correct", (0.1, 0.4))])
def test_graded_answers_give_the_top_label_figures(label_column, levels):
    confidence = np.repeat(levels, 100)
    correct = np.arange(200) % 10 < np.repeat([2, 7], 100)
    path = table(question=[f"Why {n}?" for n in range(200)], correct=correct, confidence=confidence)
    metrics = calibrate_file(path, Path("c"), label_column=label_column).evaluation.metrics
    assert metrics["top_label_only"]
    assert metrics["test"]["accuracy"] == pytest.approx(0.45)
    gaps = np.abs(np.subtract(levels, [0.2, 0.7]))
    assert metrics["test"]["ece"] == pytest.approx(gaps.mean())
    mended = [record["confidence"] for record in answers(table(confidence=levels))]
    assert mended == pytest.approx([0.2, 0.7], abs=0.03)


def test_classes_that_are_called_like_grades_keep_their_predictions():
    known = KnownScores(["correct", "incorrect"], False, [""], is_top_only=True)
    path = table(predicted=["incorrect", "correct"], confidence=[0.9, 0.6])
    assert next(read_new_scores(path, known)).predicted.tolist() == [1, 0]


def test_grades_come_as_arrays_too_and_a_gap_is_none():
    np.savez("g.npz", correct=[True, False, True], confidence=[0.9, 0.6, 0.2])
    assert load_predictions("g.npz").test.mistakes == 1
    with pytest.raises(InputError, match="Line 3"):
        load_predictions(table(correct=["yes", "NA", "no"], confidence=[0.9, 0.6, 0.2]))
