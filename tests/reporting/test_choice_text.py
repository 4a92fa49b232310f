"""The sentence on what was chosen."""

import pytest

from keras_mixcal.reporting import choice_text


@pytest.mark.parametrize(
    ("tried", "words"),
    [(["last"], "pretrained features"), (["last", "wide"], "last features")],
)
def test_features_are_called_the_last_only_beside_others(tried, words):
    rows = [
        {"name": name, "head": "linear", "method": "erm", "features": name, "share": name == "last"}
        for name in tried
    ]
    choice = {"candidates": rows, "out_of_fold_nll": dict.fromkeys(tried, 0.5)}
    assert choice_text.sentences({"transfer": choice}) == [
        f"Chosen: one head (linear) by plain training, on {words}."
    ]
