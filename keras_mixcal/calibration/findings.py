"""What is wrong with a model, worst first, and what to do next about each thing."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from keras_mixcal.calibration.calibrators.fitting import HARM
from keras_mixcal.calibration.calibrators.temperature import MAX_TEMPERATURE, MIN_TEMPERATURE
from keras_mixcal.calibration.checks import LIMIT, round_up
from keras_mixcal.errors import some_of

FEW_MISTAKES = 10
PURE_ALPHA = 0.2  # with which most blends are nearly pure, so λ-mixup trains where it predicts
CALIBRATOR, RATE = "<calibrator>", "<rate>"
_NAMED = 3


@dataclass(frozen=True)
class Finding:
    """One thing to know. Its `kind` is for programs, and its `next_step` ends with a command."""

    kind: str
    text: str
    next_step: str


@dataclass(frozen=True)
class Commands:
    """How the reader does each next step. `calibrate` has the place of a calibrator's name.

    Attributes:
        evaluate: Scores the model on more rows.
        decide: Gives sets that cover each class.
        again: Repeats what has just been done, once its inputs are mended.
        refit: Fits the calibrator on more rows than it had.
        abstain: Answers new rows at an error rate, for which it has a place.
        mix_less: Trains λ-mixup again with a smaller α, if that is how the model was trained.
    """

    calibrate: str
    evaluate: str
    decide: str
    again: str
    refit: str
    abstain: str = f"calibrated.decide(x, max_error={RATE})"
    mix_less: str | None = None


IN_PYTHON = Commands(
    calibrate=f"mixcal.calibrate(model, x_val, y_val, method='{CALIBRATOR}')",
    evaluate="mixcal.evaluate(calibrated, x_more, y_more)",
    decide="calibrated.decide(x, coverage=0.9, per_class=True)",
    again="mixcal.calibrate(model, x_val, y_val)",
    refit="mixcal.calibrate(model, x_more, y_more)",
)


def findings_of(metrics: Mapping[str, Any], commands: Commands) -> list[Finding]:
    """Return the findings on the content of a `metrics.json`, after calibration."""
    sources = (
        _of_leaks,
        _of_the_model,
        _of_single_scenes,
        _of_the_calibrator,
        _of_too_few_rows,
        _of_the_mixing,
    )
    return [finding for source in sources for finding in source(metrics, commands)]


def fault_of(checks: Mapping[str, Any]) -> str:
    """Say how confidence as a whole is off, if it is."""
    signed = checks["signed_ece"]
    if checks["is_ece_off"] and abs(signed) < checks["ece"] / 2:  # gaps that mostly cancel
        return f"off by {100 * checks['ece']:.1f} points in both directions"
    if checks["is_ece_off"] or checks["is_gap_off"]:
        return f"{'over' if signed > 0 else 'under'}-confident by {100 * abs(signed):.1f} points"
    return ""


def is_grouped(metrics: Mapping[str, Any]) -> bool:
    """Whether some of the scored rows share a group."""
    return metrics["groups"]["count"] < metrics["test_rows"]


def rows_in_words(metrics: Mapping[str, Any], needed: int | None = None) -> str:
    """Say how many rows were scored, or how many groups like theirs the `needed` rows fill."""
    rows = needed or metrics["test_rows"]
    if not is_grouped(metrics):
        return f"{rows:,} rows"
    groups = metrics["groups"]["count"]
    if needed:
        groups = round_up(math.ceil(needed * groups / metrics["test_rows"]))
    return f"{rows:,} rows in {'one group' if groups == 1 else f'{groups:,} groups'}"


def _of_leaks(metrics: Mapping[str, Any], commands: Commands) -> Iterator[Finding]:
    if not (leaks := metrics.get("leaks")):
        return
    texts = []
    for leak in leaks[:_NAMED]:
        how = "by where its gaps are" if leak["by"] == "gaps" else "by its values"
        texts.append(
            f"The column {leak['column']!r} gives the label away {how}: alone it is right "
            f"{leak['accuracy']:.0%} of the time."
        )
    if others := [repr(leak["column"]) for leak in leaks[_NAMED:]]:
        texts.append(f"The same goes for {some_of(others, 12)}.")
    yield Finding(
        "leak",
        " ".join(texts),
        "If that is known only once the label is, these figures will not hold for new rows. Fit "
        f"without it: {_dropping(commands.again, [leak['column'] for leak in leaks])}",
    )


def _dropping(command: str, columns: list[str]) -> str:
    """Return a `fit` command that drops these columns too."""
    words = shlex.split(command)
    if "--drop-columns" not in words:
        return shlex.join([*words, "--drop-columns", ",".join(columns)])
    at = words.index("--drop-columns") + 1
    words[at] = ",".join([words[at], *columns])
    return shlex.join(words)


def _of_the_model(metrics: Mapping[str, Any], commands: Commands) -> Iterator[Finding]:
    checks, test = metrics["checks"]["after"], metrics["test"]
    # A class of one scene is never predicted by a head that has not seen that scene.
    explained = metrics["groups"].get("single_scene_classes", ())
    listed = checks["never_predicted"]
    if first := [figures for figures in listed["first"] if figures["class"] not in explained]:
        count = listed["count"] - len(listed["first"]) + len(first)
        never = _for_classes({"first": first, "count": count}, "{name}, with {rows:,} of the rows")
        step = f"Add examples, or stop deciding by the likeliest class alone: {commands.decide}"
        if "per_class" in metrics["decisions"]["asked"] or "decision" in metrics["decisions"]:
            step = f"Add examples, and start again: {commands.refit}"
        yield Finding("never_predicted", f"The model never predicts {never}.", step)
    if metrics["intervals"]["calibrated_accuracy"][0] <= 1 / max(metrics["num_classes"], 2):
        yield Finding(
            "guessing",
            "The accuracy is not clearly better than guessing.",
            "Check that the model is trained, that its inputs have the scale it expects, and that "
            f"the labels match its classes. Then repeat: {commands.again}",
        )
    share = "{name} gets {promised:.1%} of the probability, and has {share:.1%} of the rows"
    if off := _for_classes(checks["class_share"], share, metrics["test_rows"]):
        yield Finding("class_share", f"The class {off}.", _remedy(metrics, commands, True))
    if fault := fault_of(checks):
        yield Finding(
            "confidence",
            f"The model is {fault}: it is {test['calibrated_mean_confidence']:.1%} sure on "
            f"average, and right {test['calibrated_accuracy']:.1%} of the time.",
            _remedy(metrics, commands, bool(off)),
        )
    answers = "{name}, it is {sure:.1%} sure and right {precision:.1%} of the time"
    if not (off or fault) and (answered := _for_classes(checks["class_confidence"], answers)):
        text = f"Where the model predicts {answered}."
        yield Finding("class_confidence", text, _remedy(metrics, commands, False))


def _of_single_scenes(metrics: Mapping[str, Any], commands: Commands) -> Iterator[Finding]:
    if names := metrics["groups"].get("single_scene_classes"):
        listed = some_of(map(repr, names))
        subject = f"class {listed} shows" if len(names) == 1 else f"classes {listed} each show"
        by_scene = metrics["groups"]["by"] == "scenes"
        rows, unit = ("photos", "scene") if by_scene else ("rows", "group")
        yield Finding(
            "single_scene",
            f"The {subject} only one {unit}, so nothing says how the model does on a new one.",
            f"Add {rows} from other {unit}s, and fit again: {commands.refit}",
        )


def _is_any_untried(metrics: Mapping[str, Any]) -> bool:
    """Whether asking for another calibrator could change anything."""
    calibrator = metrics["calibrator"]
    if calibrator.get("is_chosen") or calibrator["cross_validated_nll"]:
        return False
    # From rows without a mistake, every calibrator is a temperature of 1.
    return bool(calibrator["mistakes"]) or metrics["temperature"] != 1


def _remedy(metrics: Mapping[str, Any], commands: Commands, is_share_off: bool) -> str:
    calibrator = metrics["calibrator"]
    if not _is_any_untried(metrics):
        return (
            "No other calibrator does better on the held-out rows. Get more, which are like the "
            f"test rows, and fit on those: {commands.refit}"
        )
    if is_share_off and calibrator["method"] == "temperature":
        command = commands.calibrate.replace(CALIBRATOR, "temperature-bias")
        return f"Give each class a bias, which a temperature lacks: {command}"
    command = commands.calibrate.replace(CALIBRATOR, "auto")
    return f"Try every calibrator, on held-out rows that are like these: {command}"


def _of_too_few_rows(metrics: Mapping[str, Any], commands: Commands) -> Iterator[Finding]:
    checks = metrics["checks"]["after"]
    if checks["status"] != "inconclusive":
        return
    if checks["is_top_clear"]:
        unclear = _for_classes(checks["unclear"], "{name}, with {rows:,} of them")
        unseen = f"an error in the class {unclear}"
    else:
        unseen = f"an error of {100 * max(checks['ece_bound'], LIMIT):.0f} points"
    more = "groups" if is_grouped(metrics) else "rows"
    yield Finding(
        "too_few_rows",
        f"These {rows_in_words(metrics)} cannot rule out {unseen}. About "
        f"{rows_in_words(metrics, checks['rows_needed'])} would tell.",
        f"Label more {more}, and score them all: {commands.evaluate}",
    )


def _of_the_mixing(metrics: Mapping[str, Any], commands: Commands) -> Iterator[Finding]:
    fault = fault_of(metrics["checks"]["before"])
    if commands.mix_less and fault.startswith("under"):
        yield Finding(
            "lambda_under_confident",
            f"λ-mixup should need no calibrator, but without one this model is {fault}. Few rows "
            "were trained near λ = 1, where it predicts.",
            "If you need the raw confidence, train on purer blends, which may cost accuracy in a "
            f"long run: {commands.mix_less}",
        )


def _of_the_calibrator(metrics: Mapping[str, Any], commands: Commands) -> Iterator[Finding]:
    test, calibrator = metrics["test"], metrics["calibrator"]
    more_rows = f"Get more rows to hold out, and fit on those: {commands.refit}"
    has_nll = test["nll"] is not None and not metrics["labels_at_zero"]
    if has_nll and test["calibrated_nll"] > HARM * test["nll"]:
        auto = commands.calibrate.replace(CALIBRATOR, "auto")
        yield Finding(
            "calibrator_harms",
            f"Calibration raised the NLL from {test['nll']:.3f} to {test['calibrated_nll']:.3f}. "
            "Its rows may be too few for this calibrator, or unlike the test rows.",
            f"Keep only one that helps: {auto}" if _is_any_untried(metrics) else more_rows,
        )
    mistakes = calibrator["mistakes"]
    if mistakes is not None and mistakes < FEW_MISTAKES:
        state = (
            "The calibrator is rough: it" if mistakes else "Nothing was calibrated: a calibrator"
        )
        yield Finding(
            "few_mistakes",
            f"{state} is learned from mistakes, and the model made "
            f"{mistakes or 'none'} on its {calibrator['rows']:,} rows.",
            more_rows,
        )
    if metrics["temperature"] in (MIN_TEMPERATURE, MAX_TEMPERATURE):
        text = "The temperature stops at its bound, so it may not be the best one."
        step = f"Check the outputs' scale, and repeat: {commands.again}"
        yield Finding("temperature_at_bound", text, step)
    unrounded = f"Check those labels, save the outputs unrounded, and repeat: {commands.again}"
    if zeros := metrics["labels_at_zero"]:
        named = _in_brackets(metrics["first_at_zero"], zeros)
        yield Finding(
            "labels_at_zero",
            f"{zeros:,} of the rows give their label a probability of exactly 0{named}, so "
            f"{'they rule it out' if test['nll'] is None else 'the raw NLL is really infinite'}. "
            "Here a 0 counts as at most 1e-6.",
            unrounded,
        )
    if left_out := calibrator.get("left_out"):
        yield Finding(
            "rows_left_out",
            f"The calibrator was fitted without {left_out['rows']:,} of its rows"
            f"{_in_brackets(left_out['first'], left_out['rows'])}: a label at a probability of "
            "exactly 0 would outweigh the other rows.",
            unrounded,
        )


def _for_classes(listed: Mapping[str, Any], words: str, total: int = 1) -> str:
    """Fill in the words for the first few classes, and count the others."""
    parts = []
    for figures in listed["first"][:_NAMED]:
        rows, expected, right = (figures.get(key, 0) for key in ("rows", "expected", "right"))
        ratios = {"share": rows / total, "promised": expected / total}
        ratios |= {"sure": expected / max(rows, 1), "precision": right / max(rows, 1)}
        parts.append(words.format(name=repr(figures["class"]), rows=rows, **ratios))
    if more := listed["count"] - len(parts):
        parts.append(f"and likewise {more:,} more")
    return "; ".join(parts)


def _in_brackets(first_rows: Sequence[str], total: int) -> str:
    others = ", …" if total > len(first_rows) else ""
    return f" ({', '.join(first_rows)}{others})" if first_rows else ""
