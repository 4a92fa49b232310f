import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import calibration_curve

from keras_mixcal import CalibrationWarning, InputError, calibration
from support import drawn_logits


def ece_by_definition(y, probs, bins):
    confidence, correct = probs.max(axis=1), probs.argmax(axis=1) == y
    return sum(
        len(rows) / len(y) * abs(correct[rows].mean() - confidence[rows].mean())
        for rows in bins(confidence)
        if len(rows)
    )


@given(st.integers(1, 300), st.integers(2, 12), st.integers(1, 20), st.integers(0, 999))
def test_measures_follow_their_definitions(rows, classes, num_bins, seed):
    y, logits = drawn_logits(rows, classes, seed)
    probs = special.softmax(logits, axis=1)

    def by_width(c):
        return [
            np.flatnonzero((c > k / num_bins) & (c <= (k + 1) / num_bins)) for k in range(num_bins)
        ]

    def by_mass(c):
        return np.array_split(np.argsort(c), num_bins)

    assert calibration.ece(y, probs, num_bins) == pytest.approx(
        ece_by_definition(y, probs, by_width)
    )
    assert calibration.ece(y, probs, num_bins, "mass") == pytest.approx(
        ece_by_definition(y, probs, by_mass)
    )
    labels = range(classes)
    assert calibration.nll(y, probs) == pytest.approx(
        sklearn_metrics.log_loss(y, probs, labels=labels)
    )
    assert calibration.brier(y, probs) == pytest.approx(
        sklearn_metrics.brier_score_loss(y, probs, labels=labels, scale_by_half=False)
    )


@given(st.integers(1, 200), st.integers(2, 8), st.integers(1, 20), st.integers(0, 999))
def test_the_other_errors_follow_their_definitions(rows, classes, num_bins, seed):
    y, logits = drawn_logits(rows, classes, seed)
    probs = special.softmax(logits, axis=1)
    confidence, correct = probs.max(axis=1), probs.argmax(axis=1) == y

    def shares_and_gaps(p, happened):
        bins = [(p > k / num_bins) & (p <= (k + 1) / num_bins) for k in range(num_bins)]
        return np.array([(b.mean(), (p - happened)[b].mean()) for b in bins if b.any()]).T

    shares, gaps = shares_and_gaps(confidence, correct)
    by_class = [shares_and_gaps(probs[:, k], y == k) for k in range(classes)]
    mistakes = ~correct[np.argsort(-confidence)]
    for outputs, kind in ((probs, {}), (logits, {"from_logits": True})):
        for value, expected in [
            (calibration.ece(y, outputs, num_bins, **kind), shares @ abs(gaps)),
            (calibration.signed_ece(y, outputs, **kind), shares @ gaps),
            (calibration.ace(y, outputs, num_bins, **kind), abs(gaps).mean()),
            (calibration.mce(y, outputs, num_bins, **kind), abs(gaps).max()),
            (
                calibration.classwise_ece(y, outputs, num_bins, **kind),
                np.mean([s @ abs(g) for s, g in by_class]),
            ),
            (calibration.mean_confidence(outputs, **kind), confidence.mean()),
            (
                calibration.aurc(y, outputs, **kind),
                np.mean([mistakes[: k + 1].mean() for k in range(rows)]),
            ),
        ]:
            assert value == pytest.approx(expected, abs=1e-9)


def test_reliability_bins_are_scikit_learns():
    y, logits = drawn_logits(500, 4)
    probs = special.softmax(logits, axis=1)
    accuracy, confidence = calibration_curve(probs.argmax(1) == y, probs.max(1), n_bins=15)
    bins = calibration.reliability(y, probs)
    np.testing.assert_allclose(bins.accuracy[bins.rows > 0], accuracy)
    np.testing.assert_allclose(bins.confidence[bins.rows > 0], confidence)
    assert bins.rows.sum() == 500


@pytest.mark.parametrize("overconfidence", [0.5, 1.0, 6.0])
def test_smooth_ece_is_the_width_at_which_the_integral_equals_it(overconfidence):
    y, logits = drawn_logits(400, 3, 0, overconfidence)
    probs = special.softmax(logits, axis=1)
    confidence, correct = probs.max(axis=1), probs.argmax(axis=1) == y
    width, points = calibration.smooth_ece(y, probs), (np.arange(2000)[:, None] + 0.5) / 2000
    mirrored = (confidence, -confidence, 2 - confidence)
    kernel = sum(stats.norm.pdf(points, centres, width) for centres in mirrored)
    assert width == pytest.approx(np.abs(kernel @ (correct - confidence)).mean() / 400, abs=2e-5)


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0, 1, 0, 1]])
def test_tied_rows_share_their_mistakes_on_the_risk_curve(labels):
    probs = [[0.9, 0.1], [0.7, 0.3], [0.7, 0.3], [0.6, 0.4]]
    curve = calibration.risk_coverage(labels, probs)
    np.testing.assert_allclose(curve, [[1 / 4, 3 / 4, 1], [0, 1 / 3, 2 / 4], [0.9, 0.7, 0.6]])
    assert calibration.aurc(labels, probs) == pytest.approx(np.mean([0, 0.5 / 2, 1 / 3, 2 / 4]))


def test_confidence_one_lies_in_the_last_bin():
    assert calibration.ece([0, 1], [[0.95, 0.05], [1.0, 0.0]], 10) == pytest.approx(0.475)


@pytest.mark.parametrize("probs", [[[0.7, 0.3], [0.3, 0.7]], [[0.3], [0.7]], [0.3, 0.7]])
def test_two_classes_score_the_top_label(probs):
    assert calibration.ece([1, 1], probs, 2) == pytest.approx(0.2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_confidence_on_an_edge_lies_in_the_bin_below(dtype):
    probs = np.array([[0.6, 0.4], [0.7, 0.3]], dtype)
    assert calibration.ece([0, 1], probs, 5) == pytest.approx((0.4 + 0.7) / 2)


def test_equal_mass_ece_does_not_depend_on_the_order_of_tied_rows():
    sorted_labels = np.repeat([0, 1], [75, 25])
    assert calibration.ece(sorted_labels, [[0.75, 0.25]] * 100, 4, "mass") == pytest.approx(0)


class OnAnotherDevice:
    """Like a torch tensor on a GPU, it is an array only after `cpu()`."""

    def __init__(self, tensor):
        self.cpu = tensor.detach

    def detach(self):
        return self


@pytest.mark.parametrize("form", ["gradient", "bfloat16", "rows", "device"])
def test_a_torch_tensor_in_any_state_gives_the_figure(form):
    torch = pytest.importorskip("torch")
    probs = torch.tensor([[0.75, 0.25]] * 4, requires_grad=True)
    change = {"bfloat16": torch.Tensor.bfloat16, "rows": list, "device": OnAnotherDevice}
    y, probs, logits = map(
        change.get(form, torch.clone), (torch.eye(2)[[0, 0, 1, 1]], probs, 4 * probs)
    )
    assert calibration.ece(y, probs) == 0.25
    assert calibration.bootstrap_interval(calibration.brier, y, probs, draws=9).low <= 0.625
    assert calibration.softmax(logits)[0, 0] == pytest.approx(special.expit(2))


def test_half_precision_rows_are_summed_exactly():
    probs = np.tile(np.float16([0.75, 0.25]), (70_000, 1))
    assert calibration.ece(np.zeros(70_000, int), probs) == 0.25


@pytest.mark.parametrize(
    "labels", [[0, 1], [[0], [1]], [[1, 0], [0, 1]], [0.0, 1.0], [False, True]]
)
def test_every_form_of_labels_gives_one_result(labels):
    assert calibration.brier(labels, [[0.8, 0.2], [0.2, 0.8]]) == pytest.approx(0.08)


@pytest.mark.parametrize(
    ("labels", "probs", "message"),
    [
        ([0, 2], [[0.5, 0.5]] * 2, "label 2 in row 1"),
        ([0, -1], [[0.5, 0.5]] * 2, "label -1 in row 1"),
        ([0.5], [[0.5, 0.5]], "label 0.5 in row 0"),
        ([0], [[0.5, 0.5]] * 2, "1 labels for 2 predictions"),
        ([0, 1], [[0.5, 0.5], [np.nan, 1]], "NaN or infinity in row 1"),
        ([0], [[2.0, -1.0]], "If these are logits"),
        ([0], [[0.9, 0.9]], "sum to 1"),
        ([[0.6, 0.4]], [[0.5, 0.5]], "not one-hot"),
        (["cat"], [[0.5, 0.5]], "class ids"),
        ([], np.zeros((0, 2)), "at least one row"),
    ],
)
def test_bad_input_is_refused_with_its_cause(labels, probs, message):
    with pytest.raises(InputError, match=message):
        calibration.ece(labels, probs)


@pytest.mark.parametrize("options", [{"num_bins": 0}, {"binning": "quantile"}])
def test_bad_binning_is_refused(options):
    with pytest.raises(InputError, match="Received"):
        calibration.ece([0], [[0.5, 0.5]], **options)


@pytest.mark.parametrize(
    ("labels", "logits", "expected"),
    [
        ([0, 0, 0, 1], [[10.0, 0.0]] * 4, 9.1024),
        ([0] * 9 + [1], [[1.0, 0.0]] * 10, 0.4551),
        ([1] * 9 + [0], [[1.0]] * 10, 0.4551),
    ],
)
@pytest.mark.parametrize("objective", ["nll", "ece"])
def test_worked_temperatures(labels, logits, expected, objective):
    assert calibration.fit_temperature(labels, logits, objective) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("overconfidence", [0.3, 1.0, 40.0])
def test_temperature_equals_a_general_minimiser_and_finds_the_truth(overconfidence):
    y, logits = drawn_logits(4000, 5, 0, overconfidence)

    def loss(log_t):
        return -special.log_softmax(logits / np.exp(log_t), axis=1)[np.arange(len(y)), y].mean()

    fitted = calibration.fit_temperature(y, logits)
    assert fitted == pytest.approx(np.exp(optimize.minimize_scalar(loss).x), rel=1e-4)
    assert fitted == pytest.approx(overconfidence, rel=0.06)


def test_the_ece_objective_is_as_good_as_a_dense_grid():
    y, logits = drawn_logits(2000, 5, 1)

    def error(temperature):
        return calibration.ece(y, calibration.softmax(logits, temperature))

    fitted = error(calibration.fit_temperature(y, logits, "ece"))
    assert fitted < error(calibration.fit_temperature(y, logits, "nll"))
    assert fitted <= min(map(error, np.arange(1, 4, 0.01))) + 5e-4


@pytest.mark.parametrize("objective", ["nll", "ece"])
@pytest.mark.parametrize(
    ("labels", "expected", "message"),
    [([0, 0, 0, 0], 1.0, "classified correctly"), ([1, 1, 1, 0], 100.0, "bound")],
)
def test_degenerate_rows_give_a_bounded_temperature_and_a_warning(
    objective, labels, expected, message
):
    with pytest.warns(CalibrationWarning, match=message):
        assert calibration.fit_temperature(labels, [[3.0, 0.0]] * 4, objective) == expected


def test_an_unknown_objective_is_refused():
    with pytest.raises(InputError, match="objective='brier'"):
        calibration.fit_temperature([0], [[1.0, 0.0]], "brier")
