"""Files that could be read two ways: each is read right, or refused with the way out."""

import csv

import numpy as np
import pytest
from scipy import special

from keras_mixcal import CalibrationWarning, InputError, calibration
from keras_mixcal.data import load_predictions
from keras_mixcal.data.csv_table import write_csv
from support import drawn_logits

(Y, LOGITS), (TWO, PAIR), (MANY, WIDE) = (drawn_logits(120, k) for k in (3, 2, 12))
PROBS, P1 = special.softmax(LOGITS, axis=1), special.softmax(PAIR, axis=1)[:, 1]
P0, SAID, SURE = 1 - P1, (P1 > 0.5).astype(int), np.maximum(P1, 1 - P1)
PETS = np.array(["cat", "dog", "fox"])
LOSS, NOISE = -np.log(PROBS[range(120), Y]), np.random.default_rng(1).normal(size=120)
BY_TEXT = sorted(range(12), key=str)


def spelled(names, ids=TWO):
    return np.array(names)[ids]


def under(headings, values):
    return dict(zip(headings.split(","), np.transpose(values), strict=True))


@pytest.fixture
def load(tmp_path):
    """Saves columns as a table, or arrays as an `.npz`, and reads them."""

    def load(content, ending="csv", **options):
        path = tmp_path / f"file.{ending}"
        if ending == "npz":
            np.savez(path, **content)
        else:
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([content, *zip(*content.values(), strict=True)])
        return load_predictions(path, **options)

    return load


def assert_gives_the_labels(file, labels, probs):
    """Whatever the order of the classes, each row gives its label the probability that it had."""
    rows = range(len(labels))
    assert file.test.num_classes == probs.shape[1]
    np.testing.assert_allclose(file.test.probs[rows, file.test.labels], probs[rows, labels])


TWO_CLASSES = {
    "yes before no": {"label": TWO, "prob_yes": P1, "prob_no": P0},
    "true and false": {"label": TWO == 1, "prob_positive": P1, "prob_negative": P0},
    "truth values as headings": {"label": TWO, "True": P1, "False": P0},
    "signs": {"y": 2 * TWO - 1, "pos_prob": P1, "neg_prob": P0},
    "a lone class 0": {"label": TWO, "prob_class_0": P0},
    "a lone negative": {"label": TWO == 1, "prob_negative": P0},
    "a lone negative logit": {"label": TWO, "logit_neg": special.logit(P0)},
    "a lone p0": {"label": spelled(["no", "yes"]), "p0": P0},
    "the kind last": {"label": spelled(["ham", "spam"]), "ham_probability": P0},
    "a sigmoid": {"y_true": TWO, "y_pred": P1},
    "a score beside features": {"age": 20 + Y, "y_test": TWO, "bmi": NOISE, "y_score": P1},
    "a decision function": {"y_true": TWO, "y_pred": SAID, "score": special.logit(P1)},
    "a threshold of its own": {"label": TWO, "prediction": 1 * (P1 > 0.8), "probability": P1},
    "the predictions show the class": {"label": TWO, "pred": SAID, "prob": P0},
    "Y and N under an index": {"": range(120), "target": spelled(["N", "Y"]), "prob": P1},
    "a probability beside scores": {"y": TWO, "score_1": NOISE, "score_2": LOSS, "prob": P1},
    "a class called hat": {"label": TWO, **under("hat,cap", PAIR), "confidence": SURE},
    "a score and what follows from it": {
        "label": TWO,
        "score": P1,
        "predicted": spelled(["ham", "spam"], SAID),
        "confidence": SURE,
    },
    "H2O": {"predict": SAID, "p0": P0, "p1": P1, "actual": TWO},
    "KNIME": {"class": spelled(["a", "b"]), "P (class=b)": P1, "P (class=a)": P0},
    "a class called loss": {"label": TWO, "loss": PAIR[:, 0], "win": PAIR[:, 1]},
    "a class called correct": {"y": spelled(["wrong", "correct"]), "correct": P1, "wrong": P0},
}


@pytest.mark.parametrize("columns", TWO_CLASSES.values(), ids=TWO_CLASSES)
def test_two_classes_are_never_inverted(columns, load):
    assert_gives_the_labels(load(columns), TWO, np.c_[P0, P1])


@pytest.mark.parametrize("heading", ["class_{}", "prob_class_{}", "LABEL_{}", "X{}", "{}_kind"])
def test_columns_that_were_sorted_as_text_are_matched_by_their_number(heading, load):
    probs = special.softmax(WIDE, axis=1)
    file = load({"label": MANY, **{heading.format(k): probs[:, k] for k in BY_TEXT}})
    assert_gives_the_labels(file, MANY, probs)


THREE_CLASSES = {
    "loss": ({"label": PETS[Y], **under("cat,dog,fox", LOGITS), "loss": LOSS}, "'loss'"),
    "latency": ({"latency_ms": 9 + LOSS, "y": Y, **under("cat,dog,fox", LOGITS)}, "'latency_ms'"),
    "anything": ({"y": Y, "a": LOSS / 1e4, **under("cat,dog,fox", PROBS), "b": NOISE}, "'a', 'b'"),
    "beside numbers": ({"y": Y, **under("0,1,2", LOGITS), "depth": NOISE}, "'depth'"),
    "the highest": ({"y": Y, **under("a,b,c", PROBS), "prob": PROBS.max(axis=1)}, "'prob'"),
    "both kinds": ({"y": Y, "p0": PROBS[:, 0], **under("logit0,logit1,logit2", LOGITS)}, "'p0'"),
    "R": ({"": range(1, 121), "obs": Y, **under("V1,V2,V3", PROBS)}, "column 1 (no heading)"),
    "R's names": ({"y": spelled(["a-1", "b c", "d"], Y), **under("d,b.c,a.1", PROBS[:, ::-1])}, ""),
    "Kaggle": ({"target": Y + 1, **under("Class_1,Class_2,Class_3", PROBS)}, ""),
    "a name and a number": ({"label": Y, "class": PETS[Y], **under("a,b,c", PROBS)}, "'class'"),
    "tidymodels": (
        {
            "truth": PETS[Y],
            ".pred_class": PETS[PROBS.argmax(axis=1)],
            **under(".pred_fox,.pred_dog,.pred_cat", PROBS[:, ::-1]),
            "width": NOISE,
        },
        "'.pred_class', 'width'",
    ),
}


@pytest.mark.parametrize(("columns", "left_out"), THREE_CLASSES.values(), ids=THREE_CLASSES)
def test_columns_that_are_no_class_are_left_out_and_named(columns, left_out, load):
    file = load(columns)
    assert_gives_the_labels(file, Y, PROBS)
    assert file.reading["Left out"] == (left_out or "nothing")


NAMED = under("prob_cat,prob_dog,prob_fox", PROBS)
GUESS = PETS[PROBS.argmax(axis=1)]
SETTLED = {
    "label is the prediction": (
        {"ground_truth": PETS[Y], "label": GUESS, **NAMED},
        "`label_column`",
        {"label_column": "ground_truth"},
    ),
    "the truth under any heading": (
        {"species": PETS[Y], "label": GUESS, **NAMED},
        "`label_column`",
        {"label_column": "species"},
    ),
    "from one": (
        {"label": Y + 1, **NAMED},
        "count from 1 to 3.*`class_order=.'1', '2', '3'.`",
        {"class_order": [1, 2, 3]},
    ),
    "names for numbers": (
        {"label": PETS[Y], **under("0,1,2", PROBS)},
        "`class_order`",
        {"class_order": PETS},
    ),
    "numbers out of order": (
        {"label": Y, **under("c1,c10,c2", PROBS)},
        "`class_order`",
        {"class_order": "012"},
    ),
    "a stray among logits": (
        {"label": PETS[Y], "depth": NOISE, **under("cat,dog,fox", LOGITS)},
        "'depth' may be no class.*`class_order`",
        {"class_order": PETS},
    ),
    "no negative logit": (
        {"label": Y, **under("a,b,c", LOGITS + 50)},
        "`from_logits=True`",
        {"from_logits": True},
    ),
}


@pytest.mark.parametrize(("columns", "message", "options"), SETTLED.values(), ids=SETTLED)
def test_a_refusal_names_the_flag_that_settles_it(columns, message, options, load):
    with pytest.raises(InputError, match=message):
        load(columns)
    assert_gives_the_labels(load(columns, **options), Y, PROBS)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": TWO, "risk": 100 * P1}, "divide them by 100"),
        ({"label": TWO, "points": 850 * P1}, "`from_logits=True`"),
        ({"label": TWO, "log_prob": np.log(P1)}, "`from_logits=True`"),
        ({"label": TWO, "prob_not_fraud": P0}, "`class_order`"),
        ({"label": TWO + 1, "prob": P1}, "`class_order`"),
        ({"label": TWO, "probability": SURE}, "add the class as `predicted`"),
        ({"label": Y, "confidence": PROBS.max(axis=1)}, "add that class as `predicted`"),
        ({"label": TWO, "svm": P1, "forest": P1**2}, "one model's"),
        ({"label": TWO, "score": P1, "y_pred": P1**2}, "Keep one"),
        ({"label": [1, 0], "pred": [1, 0], "prob": [0.9, 0.8]}, "name it `confidence`"),
        ({"label": PETS[Y], "pred": Y, "confidence": P1}, "no class in common"),
        ({"label": TWO, "phase": spelled(["train", "test"]), "prob": P1}, "'train'.*'phase'"),
        ({"label": TWO, "pred": np.digitize(P1, [0.4, 0.6]), "prob": P1}, "name it `confidence`"),
        ({"label": PETS[Y], "pred": GUESS, "uncertainty": P1}, "name it `confidence`"),
        ({"label": spelled(["a", "b", "NA"], Y), "pred": spelled(["a", "b"]), "conf": P1}, "'NA'"),
        ({"y_true": Y, "y_pred": Y}, "No column holds"),
    ],
)
def test_a_table_that_can_be_read_two_ways_is_refused(columns, message, load):
    with pytest.raises(InputError, match=message):
        load(columns)


@pytest.mark.parametrize("order", [["ham"], ["spam", "ham"]])
def test_the_class_order_names_the_class_of_a_lone_column(order, load):
    file = load({"label": spelled(["ham", "spam"]), "score": P0}, class_order=order)
    assert_gives_the_labels(file, TWO, np.c_[P0, P1])


@pytest.mark.parametrize("ending", ["csv", "npz"])
@pytest.mark.parametrize(
    ("content", "labels", "probs"),
    [
        ({"label": TWO, "prediction": SAID, "probability": SURE}, TWO, np.c_[P0, P1]),
        ({"y_true": TWO == 1, "y_pred": SAID, "score": SURE}, TWO, np.c_[P0, P1]),
        ({"actual": PETS[Y], "predicted": GUESS, "prediction": PROBS.max(axis=1)}, Y, PROBS),
        ({"y": 1.0 * Y, "pred": PROBS.argmax(axis=1), "max_prob": PROBS.max(axis=1)}, Y, PROBS),
    ],
    ids=["two classes", "truth values", "Weka", "numbers"],
)
def test_a_predicted_class_and_its_confidence_are_the_top_label(
    content, labels, probs, ending, load
):
    test = load(content, ending).test
    np.testing.assert_array_equal([test.labels, test.predicted], [labels, probs.argmax(axis=1)])
    np.testing.assert_allclose(test.outputs[:, 0], probs.max(axis=1))


def test_the_class_order_gives_the_label_of_each_predicted_number(load):
    test = load({"label": TWO, "pred": 1 - SAID, "probability": SURE}, class_order="10").test
    assert test.mistakes == np.sum(SAID != TWO)


ARRAYS = {
    "scikit-learn": ({"y_test": PETS[Y], "y_proba": PROBS, "classes": PETS}, {}, "nothing"),
    "Transformers": ({"predictions": LOGITS, "label_ids": Y, "loss": LOSS}, {}, "loss"),
    "names from one": ({"y": Y + 1, "probs": PROBS, "class_names": [1, 2, 3]}, {}, "nothing"),
    "one-hot": ({"labels": np.eye(3)[Y], "logits": LOGITS, "probs": PROBS}, {}, "probs"),
    "a training part": (
        {"train_logits": LOGITS, "train_y": Y, "test_logits": LOGITS, "test_y": Y, "score": 0.9},
        {},
        "train_logits, train_y, score",
    ),
    "objects": ({"y": Y, "logits": LOGITS, "classes": np.array([{}])}, {}, "classes"),
    "a stated order": (
        {"y": Y, "logits": LOGITS[:, ::-1], "class_names": PETS},
        {"class_order": PETS[::-1]},
        "nothing",
    ),
    "stated labels": (
        {"labels": PROBS.argmax(axis=1), "ground_truth": Y, "probs": PROBS},
        {"label_column": "ground_truth"},
        "labels",
    ),
}


@pytest.mark.parametrize(("arrays", "options", "left_out"), ARRAYS.values(), ids=ARRAYS)
def test_arrays_follow_the_rules_of_tables(arrays, options, left_out, load):
    file = load(arrays, "npz", **options)
    assert_gives_the_labels(file, Y, PROBS)
    assert file.reading["Left out"] == left_out


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (ARRAYS["stated labels"][0], "`label_column`"),
        ({"labels": Y + 1, "logits": LOGITS}, "count from 1 to 3"),
        ({"labels": PETS[Y], "logits": LOGITS}, "`class_order`"),
        ({"labels": TWO, "scores": 100 * P1}, "divide them by 100"),
        ({"labels": Y, "y_pred": Y}, "lacks logits"),
        ({"labels": Y, "prob": PROBS, "probs": PROBS}, "Keep one"),
    ],
)
def test_arrays_that_can_be_read_two_ways_are_refused(arrays, message, load):
    with pytest.raises(InputError, match=message):
        load(arrays, "npz")


@pytest.mark.parametrize(
    "columns", [{"y": Y, **under("logit_a,logit_b,logit_c", PROBS)}, {"y": TWO, "logit": P1}]
)
def test_probabilities_under_logit_headings_give_a_warning(columns, load):
    with pytest.warns(CalibrationWarning, match="`from_logits=False`"):
        assert load(columns).test.from_logits


def test_a_lone_output_beside_another_number_is_not_taken_for_two_classes_in_silence(load):
    with pytest.warns(CalibrationWarning, match="name it `logit`"):
        load({"label": TWO, "depth": 6 * NOISE, "decision": special.logit(P1)})
    assert not load({"label": TWO, **under("cat,dog", PAIR)}).doubts


@pytest.mark.parametrize(("classes", "decimals"), [(3, 1), (10, 2), (100, 2), (400, 3)])
def test_the_allowance_for_a_sum_follows_the_rounding(classes, decimals, load):
    y, logits = drawn_logits(150, classes, overconfidence=1)
    probs = special.softmax(logits, axis=1).round(decimals)
    assert np.abs(probs.sum(axis=1) - 1).max() > 0.02
    file = load({"y": y, "probs": probs}, "npz")
    assert calibration.accuracy(y, file.test.probs) == np.mean(probs.argmax(axis=1) == y)
    with pytest.raises(InputError, match="sums to"):
        load({"y": y, "probs": probs * 0.913579}, "npz")


def test_numbers_at_the_edge_of_what_a_probability_is(load):
    rounded = load({"label": [0], **under("prob_a,prob_b,prob_c", [[0.5, 0.24, 0.24]])})
    assert rounded.test.outputs.tolist() == [[0.5, 0.24, 0.24]]
    over = load({"label": [1, 0, 1, 0], "prob": [1.00001, 0.2, 0.7, 0.6]}).test
    assert calibration.ece(over.labels, over.outputs) == pytest.approx(0.275)
    tiny = load({"label": [0, 1], "prob": ["2.1e-06%", "70%"]})
    assert tiny.test.outputs[:, 1].tolist() == [2.1e-08, 0.7]


def test_an_apostrophe_is_kept_unless_it_marks_a_cell_as_text(load, tmp_path):
    ids, names = ["'s-Hertogenbosch", "'68"], ["'t Hooft", "Bohr"]
    file = load({"id": ids, "label": names, "'t Hooft": [0.9, 0.2], "Bohr": [0.1, 0.8]})
    assert (file.test.row_names, list(file.class_names)) == (ids, names)
    ids += ["''a", "'=1", "=1", "007", "1-2", "7"]
    write_csv(tmp_path / "own.csv", ["id", "label", "prob"], ([name, 0, 0.1] for name in ids))
    assert load_predictions(tmp_path / "own.csv").test.row_names == ids


@pytest.mark.parametrize("headings", ["prob_spam,prob_ham", "prob_normal"])
def test_two_classes_that_position_alone_would_invert_are_refused(headings, tmp_path):
    rows = [(1, 0.8), (1, 0.7), (0, 0.3), (0, 0.6), (1, 0.4)]
    cells = [f"{y},{p},{1 - p}" if "," in headings else f"{y},{1 - p}" for y, p in rows]
    (tmp_path / "a.csv").write_text("\n".join([f"label,{headings}", *cells]))
    with pytest.raises(InputError, match=r"40\.0% of the rows are right.*`class_order`"):
        load_predictions(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,pred_1,prob_1,pred_2,prob_2\n1,1,.8,2,.2\n2,2,.7,1,.3\n1,2,.6,1,.4", "likeliest"),
        ("label,prob,is_train\n1,.8,False\n0,.3,True\n0,.6,False", "Line 3 is marked 'is_train'"),
        ("label,prob,dataset\n1,.8,test_set\n0,.3,train_set", "Line 3 has the split 'train_set'"),
        ("label,predicted,confidence\n1,0,.8\n2,1,.7\n3,2,.6", "`class_order=.'1', '2', '3'.`"),
    ],
)
def test_ranks_training_rows_and_shifted_numbers_are_refused(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_predictions(tmp_path / "a.csv")


def test_an_index_column_beside_a_class_that_is_never_predicted_is_no_rank(tmp_path):
    rows = "0,0,.9,.1\n1,0,.8,.2\n2,1,.6,.4"
    (tmp_path / "a.csv").write_text(f"Unnamed: 0,label,prob_0,prob_1\n{rows}")
    assert load_predictions(tmp_path / "a.csv").test.probs[:, 1].tolist() == [0.1, 0.2, 0.4]
