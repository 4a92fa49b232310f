"""Says in plain words what the figures of `metrics.json` show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from keras_mixcal.calibration.calibrators.calibrator import KINDS
from keras_mixcal.calibration.calibrators.fitting import FOLDS
from keras_mixcal.calibration.calibrators.temperature import MAX_TEMPERATURE, MIN_TEMPERATURE
from keras_mixcal.calibration.figures import CALIBRATED

FEW_MISTAKES = 10


@dataclass(frozen=True)
class Verdict:
    """A headline, a paragraph each for before and after calibration, and reasons for caution.

    Attributes:
        within_noise: Whether the calibrated ECE is one that a perfect model could score.
    """

    headline: str
    before: str
    after: str
    cautions: tuple[str, ...]
    within_noise: bool

    def __str__(self) -> str:
        return "\n\n".join([self.headline, self.before, self.after, *self.cautions])


def judge(metrics: Mapping[str, Any]) -> Verdict:
    """Return the verdict on the content of a `metrics.json`."""
    before, after = _state(metrics, ""), _state(metrics, CALIBRATED)
    change = (
        "both before and after calibration"
        if before == after
        else f"before calibration; {after} after it"
    )
    return Verdict(
        headline=f"{before.capitalize()} {change}.",
        before=f"Before calibration, {_evidence(metrics, '')}",
        after=f"After calibration, {_evidence(metrics, CALIBRATED)} {_how_calibrated(metrics)}",
        cautions=tuple(_cautions(metrics)),
        within_noise=_within_noise(metrics, CALIBRATED),
    )


def _within_noise(metrics: Mapping[str, Any], stage: str) -> bool:
    return bool(metrics["test"][f"{stage}ece"] <= metrics["noise_floor"][f"{stage}ece"]["high"])


def _state(metrics: Mapping[str, Any], stage: str) -> str:
    if _within_noise(metrics, stage):
        return "within the noise floor"
    error, signed = metrics["test"][f"{stage}ece"], metrics["test"][f"{stage}signed_ece"]
    if abs(signed) < error / 2:  # gaps of both signs, which mostly cancel
        return f"off by {100 * error:.1f} points in both directions"
    return f"{'over' if signed > 0 else 'under'}-confident by {100 * abs(signed):.1f} points"


def _evidence(metrics: Mapping[str, Any], stage: str) -> str:
    test, floor = metrics["test"], metrics["noise_floor"][f"{stage}ece"]
    return (
        f"the model is {test[f'{stage}mean_confidence']:.1%} sure on average, and right "
        f"{test[f'{stage}accuracy']:.1%} of the time. Its ECE of {test[f'{stage}ece']:.2%} is "
        f"{'within' if _within_noise(metrics, stage) else 'above'} the noise floor: on these "
        f"{metrics['test_rows']:,} rows a perfectly calibrated model would score about "
        f"{floor['mean']:.2%}, and rarely over {floor['high']:.2%}."
    )


def _how_calibrated(metrics: Mapping[str, Any]) -> str:
    calibrator = metrics["calibrator"]
    what = KINDS[calibrator["method"]].words
    if temperature := calibrator["parameters"].get("temperature"):
        what = what.replace("a temperature", f"a temperature of {temperature:.3g}")
    if metrics.get("top_label_only"):
        what = f"{what.removesuffix(' for each class')} on the log-odds of the confidence"
    if calibrator["cross_validated_nll"]:
        what += ", chosen by cross-validation"
    if calibrator["fitted_on"] == "model":
        return f"The calibrator is the model's own: {what}."
    if calibrator["fitted_on"] == "validation":
        return f"The calibrator is {what}, fitted on {calibrator['rows']:,} other rows."
    return (
        f"There was only one set of rows, so it was cross-fitted: each of "
        f"{min(FOLDS, calibrator['rows'])} parts was calibrated on the others. Fitted on all rows, "
        f"the calibrator is {what}."
    )


def _cautions(metrics: Mapping[str, Any]) -> list[str]:
    test, calibrator, cautions = metrics["test"], metrics["calibrator"], []
    if calibrator["mistakes"] == 0:
        cautions.append(
            f"Nothing was calibrated: a calibrator is learned from mistakes, and the model made "
            f"none on its {calibrator['rows']:,} rows."
        )
    elif calibrator["mistakes"] is not None and calibrator["mistakes"] < FEW_MISTAKES:
        cautions.append(
            f"The calibrator is rough: it is learned from mistakes, and the model made "
            f"{calibrator['mistakes']} on its {calibrator['rows']:,} rows."
        )
    if metrics["intervals"]["calibrated_accuracy"][0] <= 1 / max(metrics["num_classes"], 2):
        cautions.append(
            "The accuracy is not clearly better than guessing. Check that the model is trained, "
            "that its inputs have the scale it expects, and that the labels match its classes."
        )
    elif metrics["temperature"] in (MIN_TEMPERATURE, MAX_TEMPERATURE):
        cautions.append("The temperature stops at its bound, so it may not be the best one.")
    has_nll = test["nll"] is not None and not metrics["labels_at_zero"]
    if has_nll and test["calibrated_nll"] > 1.02 * test["nll"]:
        cautions.append(
            f"Calibration raised the NLL from {test['nll']:.3f} to {test['calibrated_nll']:.3f}. "
            "Its rows may be too few for this calibrator, or unlike the test rows."
        )
    if zeros := metrics["labels_at_zero"]:
        named = _some(metrics.get("first_at_zero", ()), zeros)
        cautions.append(
            f"{zeros:,} of the rows give their label a probability of exactly 0{named}, so "
            f"{'they rule it out' if test['nll'] is None else 'the raw NLL is really infinite'}. "
            "Here a 0 counts as at most 1e-6."
        )
    if left_out := calibrator.get("left_out"):
        cautions.append(
            f"The calibrator was fitted without {left_out['rows']:,} of its rows"
            f"{_some(left_out['first'], left_out['rows'])}: a label at a probability of exactly 0 "
            "would outweigh the other rows."
        )
    return cautions


def _some(names: Sequence[str], total: int) -> str:
    return f" ({', '.join([*names, *['…'] * (total > len(names))])})" if names else ""
