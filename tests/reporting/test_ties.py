"""Entries whose figures are shown alike are a tie."""

from types import SimpleNamespace

from keras_mixcal.reporting import Entry, metrics_text
from keras_mixcal.reporting.samples import OverSeeds, against, of_the_best


def accuracy_sentence(**accuracies):
    def entry(name, accuracy):
        test = dict.fromkeys(("calibrated_ece", "calibrated_nll", "ece"))
        metrics = {
            "test": {**test, "calibrated_accuracy": accuracy},
            "intervals": {"calibrated_accuracy": [accuracy - 0.01, accuracy + 0.01]},
        }
        return Entry(name, SimpleNamespace(metrics=metrics))

    (sentence,) = metrics_text.on_the_best([entry(*each) for each in accuracies.items()])
    return sentence


def test_methods_of_a_study_tie_likewise():
    samples = {"a": OverSeeds([0.95708]), "b": OverSeeds([0.95712]), "c": OverSeeds([0.5])}
    assert of_the_best(samples, "accuracy", highest=True) == [
        "a and b tie for the highest accuracy, 95.71%."
    ]
    assert "within noise for b" in against("a", samples, "accuracy")[0]


def test_a_lead_that_the_figures_do_not_show_is_a_tie():
    tie = "old and new tie for the highest accuracy, 95.71%"
    assert accuracy_sentence(old=0.95708, far=0.5, new=0.95712) == f"{tie}."
    assert accuracy_sentence(old=0.9571, new=0.9571, near=0.95) == (
        f"{tie}, and are within noise of near."
    )
    assert accuracy_sentence(old=0.9571, new=0.9572).startswith("new has the highest accuracy")
    assert accuracy_sentence(a=0.957, b=0.938).endswith("but is within noise of b.")
    assert accuracy_sentence(a=0.957, b=0.936).endswith("and its lead is beyond noise.")
    assert accuracy_sentence(a=0.957, b=0.956, c=0.955).endswith("but is within noise of b, c.")
