"""Says in plain words what the figures of `metrics.json` show."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS
from keras_mixcal.calibration.checks import CLASS_LIMIT, CLASS_TOLERANCE, LIMIT, TOLERANCE
from keras_mixcal.calibration.figures import CALIBRATED
from keras_mixcal.calibration.findings import (
    Commands,
    Finding,
    fault_of,
    findings_of,
    is_grouped,
    rows_in_words,
)
from keras_mixcal.calibration.folds import FOLDS

MEANING = (
    f"Miscalibrated means an error that is shown to be over {100 * TOLERANCE:g} points, or over a "
    f"factor of {CLASS_TOLERANCE:g} in a class. Calibrated means no such sign, and enough rows to "
    f"rule out {100 * LIMIT:g} points, or a factor of {CLASS_LIMIT:g} in any class."
)


@dataclass(frozen=True)
class Verdict:
    """A headline, what was found, and a paragraph each for before and after calibration.

    Attributes:
        status: `"calibrated"`, `"miscalibrated"` or `"inconclusive"`, after calibration.
        findings: Worst first, each with a `kind`, a `text` and a `next_step`.
        notice: Why the calibrator is not the one to expect, if it is not.
        rows_needed: About how many test rows would tell, where these do not.
        cautions: The texts of the findings, but for that on too few rows.
    """

    headline: str
    before: str
    after: str
    cautions: tuple[str, ...]
    status: str
    findings: tuple[Finding, ...]
    rows_needed: int | None
    notice: str

    def __str__(self) -> str:
        findings = (f"{finding.text} {finding.next_step}" for finding in self.findings)
        paragraphs = [self.headline, *findings, self.before, self.after, self.notice]
        return "\n\n".join(filter(None, paragraphs))


def verdict_as_json(metrics: Mapping[str, Any], commands: Commands) -> dict[str, Any]:
    """Return the `verdict` of a `metrics.json` that has all its other keys."""
    return {
        "status": metrics["checks"]["after"]["status"],
        "headline": _headline(metrics),
        "findings": list(map(asdict, findings_of(metrics, commands))),
        "rows_needed": metrics["checks"]["after"]["rows_needed"],
        "tolerance": TOLERANCE,
    }


def judge(metrics: Mapping[str, Any]) -> Verdict:
    """Return the verdict of a `metrics.json`."""
    record = metrics["verdict"]
    findings = tuple(Finding(**fields) for fields in record["findings"])
    return Verdict(
        headline=record["headline"],
        before=f"Before calibration, {_evidence(metrics, '')}",
        after=f"After calibration, {_evidence(metrics, CALIBRATED)} {_how_calibrated(metrics)}",
        cautions=tuple(finding.text for finding in findings if finding.kind != "too_few_rows"),
        status=record["status"],
        findings=findings,
        rows_needed=record["rows_needed"],
        notice=metrics["calibrator"].get("notice", ""),
    )


def _headline(metrics: Mapping[str, Any]) -> str:
    checks = metrics["checks"]["after"]
    before, after = all_faults(metrics["checks"]["before"]), all_faults(checks)
    what = "the top label's confidence" if metrics["top_label_only"] else "confidence"
    bound = f"{what} is right to within {100 * checks['ece_bound']:.1f} points on average"
    if after:
        now = f"Miscalibrated: the model is {after}."
    elif checks["status"] == "calibrated":
        now = f"Calibrated: {bound}."
    elif checks["is_top_clear"]:
        few = f"{checks['unclear']['count']:,} of the classes"
        now = f"Inconclusive: {bound}, but there are too few rows to tell for {few}."
    else:
        needed = f"{checks['rows_needed']:,}"
        if is_grouped(metrics):
            needed = rows_in_words(metrics, checks["rows_needed"])
        rows = f"{rows_in_words(metrics)} are too few to tell"
        now = f"Inconclusive: {rows}, and about {needed} would do."
    return f"{now} Before calibration it was {before}." if before and before != after else now


def all_faults(checks: Mapping[str, Any]) -> str:
    """Say how confidence is off, as a whole and in classes, if it is."""
    overall = fault_of(checks)
    off = checks["class_share" if overall or checks["class_share"]["count"] else "class_confidence"]
    if not off["count"]:
        return overall
    names = " and in ".join(repr(figures["class"]) for figures in off["first"])
    where = f"{off['count']:,} classes" if off["count"] > 2 else f"the class {names}"
    return f"{overall}, and off in {where}" if overall else f"off in {where}"


def _evidence(metrics: Mapping[str, Any], stage: str) -> str:
    test, floor = metrics["test"], metrics["noise_floor"][f"{stage}ece"]
    return (
        f"the model is {test[f'{stage}mean_confidence']:.1%} sure on average, and right "
        f"{test[f'{stage}accuracy']:.1%} of the time. Its ECE is {test[f'{stage}ece']:.2%}. On "
        f"these {rows_in_words(metrics)}, chance alone would give about {floor['mean']:.2%}, "
        f"and rarely over {floor['high']:.2%}."
    )


def _how_calibrated(metrics: Mapping[str, Any]) -> str:
    calibrator = metrics["calibrator"]
    what = CALIBRATOR_KINDS[calibrator["method"]].words
    if temperature := calibrator["parameters"].get("temperature"):
        what = what.replace("a temperature", f"a temperature of {temperature:.3g}")
    if metrics["top_label_only"]:
        what = f"{what.removesuffix(' for each class')} on the log-odds of the confidence"
    if calibrator["cross_validated_nll"]:
        what += ", chosen by cross-validation"
    if calibrator["fitted_on"] == "model":
        return f"The calibrator is the model's own: {what}."
    if calibrator["fitted_on"] == "validation":
        return f"The calibrator is {what}, fitted on {calibrator['rows']:,} other rows."
    parts = min(FOLDS, calibrator["rows"])
    if is_grouped(metrics) and metrics["groups"]["count"] > 1:
        parts = min(FOLDS, metrics["groups"]["count"])
    return (
        f"There was only one set of rows, so it was cross-fitted: each of "
        f"{parts} parts was calibrated on the others. Fitted on all rows, "
        f"the calibrator is {what}."
    )
