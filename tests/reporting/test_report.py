"""The plots, the page and the CSV files."""

import base64
import html.parser
from dataclasses import replace
from xml.etree import ElementTree

import keras
import matplotlib
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from keras_mixcal import InputError, calibration, reporting, robustness
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.reporting import Entry, tables, write_report
from support import drawn_logits, lambda_model, read_csv, weighted_model

ODD_NAMES = ['<script>alert("x")</script>', "_$\\nope$ & 猫" + "_long" * 20]
HISTORY = {"loss": [2.0, 1.0], "val_ece": [0.2, 0.1], "val_calibrated_ece": [0.1, np.nan]}


def entry(name, classes, pictures=True):
    y, logits = drawn_logits(300, classes)
    names = [*ODD_NAMES, *map(str, range(2, classes))]
    result = calibration.evaluate_predictions(y, logits, from_logits=True, class_names=names)
    images = np.random.default_rng(0).normal(size=(300, 6, 9, 1) if pictures else (300, 4))
    return Entry(name, result.with_images(images), HISTORY, [f"run {name}"], {name: name})


@pytest.fixture(scope="module")
def findings():
    layers = [keras.Input((6, 6, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    model, x = (
        lambda_model(keras.Sequential(layers)),
        np.random.default_rng(0).random((20, 6, 6, 1)),
    )
    y, unit = model.predict_on_batch(x).argmax(axis=1), {"value_range": (0, 1)}
    corruptions = robustness.GeneratedCorruptions(x, y, **unit)
    shared = {"corruptions": corruptions, "validation_data": (x, np.roll(y, 1))}
    return [
        robustness.evaluate_attacks(
            model, x, y, eps=[0.01, 0.2], attack="strong", queries=9, **unit
        ),
        robustness.evaluate_corruptions(model, **shared),
        robustness.sweep_lambda(model, x, y, **shared),
    ]


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def text_of_plots(self):
        plots = [link.split(",")[1] for link in self.links if "svg" in link[:20]]
        return ["".join(ElementTree.fromstring(base64.b64decode(p)).itertext()) for p in plots]


def test_the_reliability_diagram_shows_each_bins_accuracy_interval_and_count():
    y, probs = np.repeat([1, 0, 1, 0], [6, 4, 27, 3]), np.repeat([0.55, 0.95], [10, 30])
    top, bottom = reporting.plot_reliability(y, probs, 10).axes
    points, _, (whiskers,) = top.containers[0]
    np.testing.assert_allclose(points.get_xydata(), [[0.55, 0.6], [0.95, 0.9]])
    exact = stats.binomtest(27, 30).proportion_ci()
    np.testing.assert_allclose(whiskers.get_segments()[1][:, 1], exact, atol=1e-6)
    assert [bar.get_height() for bar in bottom.patches] == [10, 30]


def test_the_gap_diagram_has_ten_equal_bins_and_plots_change_no_setting():
    (y, logits), settings = drawn_logits(200, 3), dict(matplotlib.rcParams.copy())
    probs = special.softmax(logits, axis=1)
    gaps = ((probs.argmax(axis=1) == y) - probs.max(axis=1))[probs.max(axis=1).argsort()]
    line = reporting.plot_gap(y, probs).axes[0].lines[-1]
    np.testing.assert_allclose(line.get_ydata(), gaps.reshape(10, 20).mean(axis=1))
    assert dict(matplotlib.rcParams.copy()) == settings


def test_mistakes_are_pictured_most_confident_first():
    images = np.arange(3).reshape(3, 1, 1) * np.full((3, 2, 2), 51)
    figure = reporting.plot_mistakes(images, [0, 1, 0], [0.6, 0.99, 0.9], ["cat", "dog"])
    assert [axes.get_title() for axes in figure.axes] == ["90.0% dog\nis cat", "60.0% dog\nis cat"]
    assert [axes.images[0].get_array().max() for axes in figure.axes] == [255, 0]


def test_one_models_page_holds_everything_in_one_file_and_names_stay_text(tmp_path):
    shown = entry(ODD_NAMES[0], classes=3)
    write_report(tmp_path / "report.html", shown)
    page, verdict = Page(tmp_path / "report.html"), shown.evaluation.verdict
    assert page.text.index(verdict.headline) < page.text.index("Reliability")
    for text in (*ODD_NAMES, verdict.before, verdict.after, f"run {ODD_NAMES[0]}"):
        assert text in page.text
    assert "script" not in page.tags
    assert all(link.startswith("data:") for link in page.links)
    assert sum(link.startswith("data:image/png") for link in page.links) == 24
    assert len(page.text_of_plots()) == 9  # 2 of reliability, 2 of training, gap, risk, 3 classes


def test_the_page_of_two_classes_opens_with_its_findings_and_has_its_thresholds(tmp_path):
    y, odds = weighted_model(3000)
    result = calibration.evaluate_predictions(
        y, odds, from_logits=True, method="vector", validation=(1 - y, -odds)
    )
    write_report(tmp_path / "report.html", result)
    page, first = Page(tmp_path / "report.html"), result.verdict.findings[0]
    assert page.text.index(first.text) < page.text.index("Before calibration, the")
    assert 'class="verdict off"' in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert any(
        f"area {metrics.roc_auc_score(y, odds):.3f}" in text for text in page.text_of_plots()
    )
    (half,) = (row for row in tables.flagging(result) if row["threshold"] == 0.5)
    said = result.calibrated.argmax(axis=1)
    assert (half["recall"], half["precision"]) == (
        metrics.recall_score(y, said),
        metrics.precision_score(y, said),
    )


@pytest.mark.parametrize("classes", [3, 40])
def test_the_confusion_matrix_is_scikit_learns_and_of_many_classes_has_the_worst_pair(classes):
    y, logits = drawn_logits(400, classes)
    y[:60], logits[:60, -1] = 1, 99
    result = calibration.evaluate_predictions(y, logits, from_logits=True, method=None)
    shown, said = tables.confusion(result), result.calibrated.argmax(axis=1)
    ids, counts = list(map(int, shown["names"])), np.array(shown["cells"])[..., 0]
    np.testing.assert_array_equal(
        counts[:, : len(ids)], metrics.confusion_matrix(y, said, labels=ids)
    )
    np.testing.assert_array_equal(counts.sum(axis=1), np.bincount(y)[ids])
    worst = metrics.confusion_matrix(y, said) * (1 - np.eye(classes))
    assert len(ids) == min(classes, 12)
    assert set(divmod(worst.argmax(), classes)) <= set(ids)


def test_a_comparison_names_its_models_in_the_plots_and_warns_of_other_test_rows(tmp_path):
    write_report(tmp_path / "report.html", entry(ODD_NAMES[0], 2), entry("_$\\nope$", 3))
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags
    assert "The test rows differ" in page.text
    assert f"{ODD_NAMES[0]} has the highest accuracy" in page.text
    assert all(name in page.text_of_plots()[0] for name in (ODD_NAMES[0], "_$\\nope$"))


def test_the_robustness_plots_show_the_figures_that_were_found(findings):
    attacks, corruptions, sweep = findings
    pgd, _ = reporting.plot_attacks(attacks).axes[0].lines
    left = [[row["eps"], row["pgd"]["accuracy"]] for row in attacks.metrics["by_eps"]]
    assert pgd.get_xydata().tolist() == [[0, 1], *left]
    heat = reporting.plot_corruptions(corruptions, "ece").axes[0]
    row = [label.get_text() for label in heat.get_yticklabels()].index("fog")
    fog = corruptions.metrics["by_kind"]["fog"].values()
    assert [t.get_text() for t in heat.texts[6 * row :][:6]] == [
        f"{100 * c['ece']:.1f}" for c in fog
    ]
    line = reporting.plot_lambda_sweep(sweep, corrupted=True).axes[0].lines[0]
    at_lowest = sweep.metrics["candidates"]["lam=0.5"]["corrupted_test"]["accuracy"]
    assert (len(line.get_xdata()), line.get_xydata()[0].tolist()) == (11, [0.5, at_lowest])
    with pytest.raises(InputError, match="takes findings on attacks"):
        reporting.plot_attacks(sweep)


def test_findings_add_plots_pictures_and_a_paired_difference_to_a_page(findings, tmp_path):
    first = replace(entry(ODD_NAMES[0], 2, pictures=False), findings=findings)
    better = replace(findings[1], by_row=findings[1].by_row + 0.015)
    write_report(tmp_path / "report.html", first, replace(first, name="b", findings=[better]))
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags
    assert "+1.5 to +1.5" in page.text
    assert sum(link.startswith("data:image/png") for link in page.links) == 8 + 15 + 15
    assert sum("severity; generated" in text for text in page.text_of_plots()) == 6


def test_a_report_of_something_else_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"results of `mixcal\.evaluate`"):
        write_report(tmp_path / "report.html", {"ece": 0.1})
    assert list(tmp_path.iterdir()) == []


def test_a_spreadsheet_gets_a_mark_on_what_it_would_not_leave_as_text(tmp_path):
    marked = ["=1+1", "+x", "-x", "@x", "\t=x", "007", "1-2", "1e5", "SEPT2", "true", "50%", "'a"]
    plain = ["cat", "a=b", "7", "B52", 'a,"b"\nc', "猫"]
    write_csv(tmp_path / "file.csv", ["=name", "n"], ([name, -1.5] for name in marked + plain))
    rows = read_csv(tmp_path / "file.csv")
    assert [row["'=name"] for row in rows] == [f"'{name}" for name in marked] + plain
    assert {row["n"] for row in rows} == {"-1.5"}


@pytest.mark.browser
@pytest.mark.parametrize(("classes", "models"), [(2, 1), (10, 1), (100, 1), (10, 3)])
def test_the_page_opens_in_chromium_and_fits_a_phone(browser, classes, models, findings, tmp_path):
    entries = [entry(f"{ODD_NAMES[1]} {n}", classes, pictures=classes > 2) for n in range(models)]
    entries = [replace(each, findings=findings if classes == 10 else ()) for each in entries]
    write_report(tmp_path / "report.html", *entries)
    for width in (1200, 360):
        screen = {"width": width, "height": 740, "deviceScaleFactor": 1, "mobile": width < 500}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get((tmp_path / "report.html").as_uri())

        def ask(expression):
            return browser.execute_script(f"return {expression}")

        ask("document.querySelectorAll('details').forEach(part => part.open = true)")
        assert ask("document.documentElement.scrollWidth") <= width
        assert ask("document.querySelector('.verdict').getBoundingClientRect().top") < 400
        assert min(ask("[...document.images].map(image => image.naturalWidth)")) > 0
        assert ask("performance.getEntriesByType('resource')") == []
        assert ODD_NAMES[0] in ask("document.body.innerText")
        if models == 1:
            hidden = (
                "[...document.querySelectorAll('.scroll')].map(t => t.scrollWidth - t.clientWidth)"
            )
            assert max(ask(hidden)) == 0
    assert browser.get_log("browser") == []
