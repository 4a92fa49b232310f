"""Evaluates run folders and `.keras` files, alone or side by side."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.segments import with_segments
from keras_mixcal.data import Dataset, preparation
from keras_mixcal.data.by_column import segments_of
from keras_mixcal.errors import InputError, advice, no_calibration_warnings
from keras_mixcal.experiments import next_steps, provenance, store
from keras_mixcal.experiments.evaluate import pairing
from keras_mixcal.experiments.evaluate.model_under_test import ModelUnderTest, asking_for_data
from keras_mixcal.experiments.evaluate.robustness_checks import RobustnessChecks
from keras_mixcal.experiments.evaluate.settings import EvaluationSettings
from keras_mixcal.experiments.evaluate.unknown_inputs import score_unknown
from keras_mixcal.files import sha256_of
from keras_mixcal.inference import lambda_ensemble, mixup_inference
from keras_mixcal.inference.lambdas import as_lambdas, responds_to_lambda
from keras_mixcal.inference.pool_mixing import POOL_SIZE
from keras_mixcal.models.encoder import encoder_in
from keras_mixcal.progress import report_progress
from keras_mixcal.reporting import Entry
from keras_mixcal.serving import CalibratedClassifier, calibrate, evaluate
from keras_mixcal.serving.logits_reader import Batches, reading_through

_BATCH_ROWS = 128


@dataclass(frozen=True)
class EvaluationResult:
    """The folder that was written, an entry for each target, and the content of `metrics.json`."""

    folder: Path
    entries: Sequence[Entry]
    metrics: dict[str, Any]


class Inference:
    """One way to predict: `lam=0.8`, `lambda-ensemble:6`, or `mi` or `mi-o` with any `:DRAWS`."""

    def __init__(self, text: str) -> None:
        words = text.strip().lower()
        self._lambdas = None
        if match := re.fullmatch(r"(mi|mi-o)(?::([1-9]\d{0,3}))?", words):
            self.name = words.removesuffix(":15")
            self._draws = int(match[2] or 15)
            self._one_pass = match[1] == "mi-o"
        elif match := re.fullmatch(r"lam(?:bda)?=(-?\d*\.?\d+)", words):
            self._lambdas = as_lambdas([float(match[1])])
            self.name = f"lam={self._lambdas[0]:g}"
        elif match := re.fullmatch(r"lambda-ensemble(?::(\d+))?", words):
            self._lambdas = as_lambdas(int(match[1] or 6))
            self.name = f"lambda-ensemble:{len(self._lambdas)}"
        else:
            raise InputError(
                f"Unknown inference {text!r}. Write such as lam=0.8, lambda-ensemble:6 or mi."
            )

    def suits(self, tested: ModelUnderTest) -> bool:
        """Whether a model can predict in this way."""
        return self._lambdas is None or responds_to_lambda(tested.file.model)

    def apply(self, tested: ModelUnderTest) -> keras.Model:
        """Return an uncalibrated model that predicts in this way, or raise if none can."""
        from_logits = tested.settings.from_logits
        if self._lambdas is not None:
            return lambda_ensemble(tested.file.model, self._lambdas, from_logits=from_logits)
        if not len(images := tested.data.train.inputs):
            raise InputError(
                f"Mixup inference mixes with training rows, and {tested.source} has none. "
                "Add x_train."
            )
        pool = images[np.random.default_rng(0).permutation(len(images))[:POOL_SIZE]]
        return mixup_inference(
            tested.file.model,
            tested.file.as_inputs(pool),
            draws=self._draws,
            alpha=store.config.read(tested.target).get("method_options", {}).get("alpha") or 1.0,
            one_pass=self._one_pass,
            from_logits=from_logits,
        )


@dataclass(frozen=True)
class _Job:
    """One entry to make. With an `inference`, its `model` is made from the tested one."""

    name: str
    tested: ModelUnderTest
    checks: RobustnessChecks
    model: keras.Model
    inference: str | None = None
    sweeps: bool = True


def evaluate_saved(
    settings: EvaluationSettings, out: Path | None = None, tell: Callable[[str], Any] | None = None
) -> EvaluationResult:
    """Score each target, and write one report. The targets are left as they are.

    `out` is a new or empty folder, by default the first free `runs/evaluation`. `tell` is given a
    line as each entry's turn comes, and lines on how its data was read.
    """
    settings.check()
    inferences = list(map(Inference, settings.inference))
    if len({inference.name for inference in inferences}) < len(inferences):
        raise InputError("An inference is named twice. Name each once.")
    store.folders.check_destination(out)
    scored: list[tuple[Path, Entry]] = []
    new_model = None
    keys, all_tested = None, []
    if settings.runs_models:
        # Every target is opened first, so that a fault of the last does not waste an hour.
        is_paired = len(settings.targets) == 2 and settings.data is not None and not inferences
        rivals = settings.targets[::-1] if is_paired else [None] * len(settings.targets)
        data_sets: dict = {}
        for target, rival in zip(settings.targets, rivals, strict=True):
            all_tested.append(ModelUnderTest(target, settings, data_sets, rival))
        keys = pairing.on_shared_rows(all_tested) if is_paired else None
        jobs = _plan(all_tested, inferences)
        for job in jobs:
            target = job.tested.target
            if tell is not None:
                tell("\n  ".join([f"Scoring {job.name}", *job.tested.data.reading]))
            entry, model = _run(job, settings)
            scored.append((target, _completed(entry, target, settings, job.tested)))
            if len(jobs) == 1:
                new_model = model
    else:
        for name, target in zip(_names(settings.targets), settings.targets, strict=True):
            if tell is not None:
                tell(f"Scoring {name}")
            evaluation = store.evidence.rescore(target, settings.policy, num_bins=settings.num_bins)
            entry = Entry(name, evaluation, findings=store.evidence.read_findings(target))
            scored.append((target, _completed(entry, target, settings, None)))

    config: dict[str, Any] = {"command": settings.command(), "versions": provenance.versions()}
    if new_model is not None and (fitted_on := store.config.fitted_on(settings.targets[0])):
        config["data"] = fitted_on
    with store.folders.new(out, "evaluation", config) as folder:
        if new_model is not None:
            store.model.write(folder, new_model)
            if (rows := settings.targets[0] / store.rows.NAME).is_file():
                shutil.copy(rows, folder)
        kept_in = folder if settings.runs_models and len(scored) == 1 else None
        entries = []
        for target, entry in scored:
            # A model that has run brings its thresholds, and saved predictions bring theirs.
            is_of_model = entry.metrics["calibrator"]["fitted_on"] == "model"
            shipped = target if is_of_model == settings.runs_models else kept_in
            commands = next_steps.after_evaluate(config["command"], target, kept_in, shipped)
            entries.append(replace(entry, evaluation=entry.evaluation.with_commands(commands)))
        if len(entries) == 2 and not settings.runs_models:
            keys = pairing.stored_keys(settings.targets, entries)
        if keys is not None:
            entries[1] = pairing.paired(entries, keys, all_tested)
        write = store.evidence.write_comparison if len(entries) > 1 else store.evidence.write
        return EvaluationResult(folder, entries, write(folder, *entries))


def _names(targets: Sequence[Path]) -> list[str]:
    """The last part of each path where that tells them apart, and else the paths as given."""
    short = [target.resolve().name for target in targets]
    return short if len(set(short)) == len(short) else list(map(str, targets))


def _plan(all_tested: Sequence[ModelUnderTest], inferences: Sequence[Inference]) -> list[_Job]:
    for inference in inferences:
        if not any(map(inference.suits, all_tested)):
            inference.apply(all_tested[0])  # raises, and says why
    jobs = []
    for name, tested in zip(_names([each.target for each in all_tested]), all_tested, strict=True):
        checks = RobustnessChecks(tested, tested.settings)
        suited = [inference for inference in inferences if inference.suits(tested)]
        if not suited:
            jobs.append(_Job(name, tested, checks, tested.file.model))
        for way in suited:
            title = f"{name}, {way.name}"
            jobs.append(_Job(title, tested, checks, way.apply(tested), way.name, way is suited[0]))
    return jobs


def _run(job: _Job, settings: EvaluationSettings) -> tuple[Entry, CalibratedClassifier | None]:
    """Return the entry, and the model if it is a new one with a calibrator of its own."""
    tested = job.tested
    names = tested.data.class_names
    from_logits = None if job.inference else settings.from_logits
    validation_groups = tested.groups_of(tested.data.validation)
    encoder = encoder_in(job.model)
    # Only the clean rows go by the cache. Attacks and corruptions come after this block.
    with reading_through(None if encoder is None else encoder.encode):
        evaluation = evaluate(
            job.model,
            _reported_batches(*tested.test()),
            validation_data=tested.validation(),
            from_logits=from_logits,
            class_names=names,
            num_bins=settings.num_bins,
            groups=tested.groups_of(tested.data.test),
            validation_groups=validation_groups,
            **settings.decisions(names),
        )
    tested.require_plausible_order(evaluation.test)
    groups = evaluation.metrics["groups"]
    about_rows = {
        "trained_rows_left_out": tested.data.already_trained_on,
        "groups": groups | {"by": tested.what_groups_are(groups["by"])},
    }
    evaluation = replace(evaluation, metrics={**evaluation.metrics, **about_rows})
    calibrated = None
    if job.inference and (validation := tested.validation()):
        with no_calibration_warnings():  # `evaluate` has just given them
            calibrated = calibrate(
                job.model, *validation, class_names=names, groups=validation_groups
            )
        calibrated.trained_on = tested.trained_on
        calibrated.bit_depth = getattr(tested.file.model, "bit_depth", None)
        calibrated.crop = tested.file.crop
        calibrated.input_kind = getattr(tested.file.model, "input_kind", None)
    checked = job.model if calibrated is None else calibrated
    findings = job.checks.findings(checked, from_logits, evaluation.test.groups)
    if job.sweeps:
        findings += job.checks.sweep(evaluation.test.groups)
    facts = {
        "Tested on": f"{tested.source}: {len(evaluation.test):,} rows",
        "Read as": " ".join(tested.data.reading),
    }
    if job.inference:
        facts["Inference"] = job.inference
    evaluation = evaluation.with_images(tested.previews(slice(None)))
    if (row_names := tested.data.test.names) is not None:
        test = replace(evaluation.test, row_names=row_names.tolist())
        evaluation = replace(evaluation, test=test)
    entry = Entry(job.name, evaluation, facts=facts, notes=list(_notes(job)), findings=findings)
    return entry, calibrated


def _reported_batches(x: np.ndarray, y: np.ndarray) -> Batches:
    stage = f"Predicting {len(y):,} rows"
    size = preparation.BATCH_ROWS if x.dtype == object else _BATCH_ROWS
    for start in range(0, len(y), size):
        report_progress(stage, start, len(y))
        yield x[start : start + size], y[start : start + size]
    report_progress(stage, len(y), len(y))


def _notes(job: _Job) -> Iterator[str]:
    tested = job.tested
    if not (job.inference or isinstance(job.model, CalibratedClassifier)):
        yield (
            "The file holds no calibrator, so it behaves as before calibration. "
            "In Python, mixcal.calibrate gives it one."
        )
    if tested.settings.inference and not job.inference:
        yield advice("`inference` does not apply to this model, so it predicts as it was saved.")
    yield from tested.data.notes
    # The calibrator of texts or a table has seen only rows that the model was trained on.
    if tested.data.already_trained_on and tested.unsplit and not tested.file.takes_written_rows:
        noun = f"{tested.data.kind.row_word}s"
        yield (
            f"The other {noun} may include those that its calibrator was fitted on, which would "
            f"flatter the calibrated figures a little. New {noun} give the cleanest test."
        )
    elif (taken := tested.unsplit) and tested.trained_on is None:
        yield (
            f"{tested.source} has no test part, so {taken} of it was scored. If the model "
            "was trained on those rows, the figures flatter it."
        )


def _own_data(run: Path, by: str) -> Dataset:
    """Read a run's data again, for a column that its predictions do not keep."""
    if "recipe" not in (config := store.config.read(run)):
        raise InputError(f"{run} keeps no columns. Give `by` to the command that wrote it.")
    with asking_for_data(config["data"]["source"]):
        source = store.run_data.source_of(run, config["data"])
        return store.run_data.as_split_by_run(run, source, None, by)


def _completed(
    entry: Entry, target: Path, settings: EvaluationSettings, tested: ModelUnderTest | None
) -> Entry:
    """Add the figures on segments and unknown inputs, if asked for, and the target's origin."""
    if settings.by is not None:
        data = tested.data if tested else _own_data(target, settings.by)
        rows = data.test or data.train.take(np.arange(-len(entry.evaluation.test), 0))
        segments = segments_of(rows.segments, settings.by, rows.names, data.class_names)
        entry = replace(entry, evaluation=with_segments(entry.evaluation, settings.by, segments))
    if settings.unknown is not None:
        metrics = {**entry.evaluation.metrics, "unknown": score_unknown(target, settings, tested)}
        entry = replace(entry, evaluation=replace(entry.evaluation, metrics=metrics))
    if not target.is_dir():
        facts = {"Model": f"{target.name}, SHA-256 {sha256_of(target)}", **entry.facts}
        return replace(entry, commands=[settings.command()], facts=facts)
    config = store.config.read(target)
    facts = {**store.config.facts_of(config), **entry.facts}
    commands = [config["command"], settings.command()]
    return replace(entry, history=store.history.read(target), commands=commands, facts=facts)
