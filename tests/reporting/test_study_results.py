"""Figures over seeds, what counts as noise, and the forms of a study's table."""

import numpy as np
import pytest
from scipy import special, stats

from keras_mixcal.data import Split
from keras_mixcal.experiments import EXPERIMENTS
from keras_mixcal.experiments.papers.experiment import LAMBDA_PAPER, MIT_PAPER, Material
from keras_mixcal.experiments.papers.measures import mixture_divergence
from keras_mixcal.reporting.samples import OverSeeds, against, noise_between, of_the_best
from keras_mixcal.reporting.study_plots import plot_seeds
from keras_mixcal.reporting.study_result import StudyResult
from support import read_csv


def test_the_plot_of_seeds_is_as_wide_as_the_noise_of_the_test_rows():
    samples = {"a": OverSeeds([0.776], row_noise=0.008), "b": OverSeeds([0.778], row_noise=0.008)}
    low, high = plot_seeds(samples, "Accuracy").axes[0].get_xlim()
    assert low <= 0.768 < 0.786 <= high


def test_noise_is_welchs_margin_or_the_test_rows_if_that_is_more():
    first, second = OverSeeds([0.80, 0.82, 0.81]), OverSeeds([0.70, 0.76, 0.72, 0.79])
    low, high = stats.ttest_ind(first.values, second.values, equal_var=False).confidence_interval()
    assert noise_between(first, second, [first, second]) == pytest.approx((high - low) / 2)
    steady = OverSeeds([0.8, 0.8], row_noise=0.01)
    assert noise_between(steady, steady, [steady]) == 0.01
    assert noise_between(OverSeeds([1], row_noise=3), OverSeeds([2], row_noise=4), []) == 5
    single = noise_between(
        OverSeeds([0.5]), OverSeeds([0.6]), [first]
    )  # both borrow a spread of 0.01
    assert single == pytest.approx(stats.t.ppf(0.975, 4) * 0.01 * 2**0.5)


def test_the_sentences_tell_a_lead_from_noise():
    means = {"a": 0.8, "b": 0.805, "c": 0.7}
    samples = {name: OverSeeds([m - 0.01, m, m + 0.01]) for name, m in means.items()} | {"d": None}
    assert of_the_best(samples, "accuracy", highest=True) == [
        "b has the highest accuracy, 80.50%, but is within noise of a."
    ]
    assert (
        "c has the lowest ECE, 70.00%, and its lead is beyond"
        in of_the_best(samples, "ECE", False)[0]
    )
    assert against("a", samples, "accuracy") == [
        "Against a (80.00%), accuracy is lower for c; within noise for b."
    ]


def test_each_form_has_the_figures_and_text_stays_text(tmp_path):
    odd = "=<b>|x_1 & λ"
    rows = [[odd, OverSeeds([0.8, 0.9])], ["failed", None]]
    StudyResult(["method", "accuracy"], rows, odd, runs={"r": tmp_path / "runs/a b"}).write(
        tmp_path, "t"
    )
    first, second = read_csv(tmp_path / "t.csv")
    assert (first["method"], second["accuracy"]) == (f"'{odd}", "")
    assert [float(first[k]) for k in ("accuracy", "accuracy sd")] == pytest.approx(
        [0.85, 0.1 / 2**0.5]
    )
    markdown, latex, page = (
        (tmp_path / n).read_text("utf-8") for n in ("t.md", "t.tex", "report.html")
    )
    assert r"| =\<b\>\|x\_1 \& λ | 85.00% ± 7.07 |" in markdown
    assert r"=$<$b$>$$|$x\_1 \& $\lambda$ & 85.00\% $\pm$ 7.07 \\" in latex
    assert latex.isascii()
    assert ("<b>" in page, 'href="runs/a%20b/report.html"' in page) == (False, True)


def test_the_papers_protocols():
    values, accuracies = np.arange(12.0), [0.1] * 3 + [0.9] + [0.5] * 8
    assert LAMBDA_PAPER.of_epochs(values, accuracies) == 3
    assert MIT_PAPER.of_epochs(values, accuracies) == 6.5


@pytest.mark.parametrize(
    ("name", "data", "network", "method", "key", "quoted"),
    [
        ("mit-table4", "cifar100", "resnet110", "mixup-dt", "calibrated_ece", "4.70%"),
        ("mit-table5", "tiny-imagenet", "timm/resnet18.a1_in1k", "mit-a", "accuracy", "54.7%"),
        ("mit-table3", "digits", "small", "mi", "accuracy", "95.9%"),
        ("lambda-table3", "cifar10", "small", "lambda", "pgd8", "17.02%"),
        ("lambda-table2", "tiny-imagenet", "small", "lambda", "ece_mass", "None"),
    ],
)
def test_the_quoted_figure_is_the_papers_nearest(name, data, network, method, key, quoted):
    experiment = EXPERIMENTS[name]
    material = Material(
        experiment.paper, {}, None, experiment.nearest_published(data, network), False
    )
    assert str(material.published(method, key)) == quoted


def test_the_divergence_is_zero_for_the_mixed_label_itself():
    rows = Split(np.eye(3, dtype="uint8")[np.arange(30) % 3], np.arange(30) % 3)
    assert mixture_divergence(lambda x, _: np.log(x + 1e-12), rows, 0.7) == pytest.approx(
        0, abs=1e-6
    )
    flat = mixture_divergence(lambda x, _: special.log_softmax(0 * x, axis=1), rows, 1.0)
    assert flat == pytest.approx(np.log(3))
