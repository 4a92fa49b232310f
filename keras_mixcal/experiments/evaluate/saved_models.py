"""Evaluates run folders and `.keras` files, alone or side by side."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras

from keras_mixcal.errors import advice, no_calibration_warnings
from keras_mixcal.experiments import next_steps, provenance, store
from keras_mixcal.experiments.evaluate.inferences import parse_inference
from keras_mixcal.experiments.evaluate.robustness_checks import RobustnessChecks
from keras_mixcal.experiments.evaluate.settings import EvaluationSettings
from keras_mixcal.experiments.evaluate.subject import ModelUnderTest, SubjectLoader
from keras_mixcal.experiments.evaluate.unknown_inputs import score_unknown
from keras_mixcal.files import sha256_of
from keras_mixcal.reporting import Entry
from keras_mixcal.serving import CalibratedClassifier, calibrate, evaluate


@dataclass(frozen=True)
class EvaluationResult:
    """The folder that was written, an entry for each target, and the content of `metrics.json`."""

    folder: Path
    entries: Sequence[Entry]
    metrics: dict[str, Any]


@dataclass(frozen=True)
class _Job:
    """One entry to make. With an `inference`, its `model` is made from the subject's."""

    name: str
    subject: ModelUnderTest
    checks: RobustnessChecks
    model: keras.Model
    inference: str | None = None
    sweeps: bool = True


def evaluate_saved(
    settings: EvaluationSettings,
    out: Path | None = None,
    announce: Callable[[str], Any] = str,
    *,
    tell: Callable[[str], Any] = str,
) -> EvaluationResult:
    """Score each target, and write one report. The targets are left as they are.

    Args:
        settings: What to evaluate.
        out: A new or empty folder. The default is the first free `runs/evaluation`.
        announce: Is told each entry's name as its turn comes.
        tell: Is told, a sentence at a time, how each entry's data was read.
    """
    settings.check()
    store.folders.check_destination(out)
    entries, models, targets = [], [], []
    if settings.runs_models:
        for job in _plan(settings):
            announce(job.name)
            for sentence in job.subject.data.reading:
                tell(sentence)
            entry, model = _run(job, settings)
            entry = _with_unknown(entry, job.subject.target, settings, job.subject.data.test.inputs)
            entries.append(_with_provenance(entry, job.subject.target, settings.command()))
            models.append(model)
            targets.append(job.subject.target)
    else:
        for name, target in zip(_names(settings.targets), settings.targets, strict=True):
            announce(name)
            scored = store.evidence.rescore(target, settings.policy, num_bins=settings.num_bins)
            entry = Entry(name, scored, findings=store.evidence.read_findings(target))
            entry = _with_unknown(entry, target, settings, None)
            entries.append(_with_provenance(entry, target, settings.command()))
            targets.append(target)

    config: dict[str, Any] = {"command": settings.command(), "versions": provenance.versions()}
    new_model = models[0] if len(models) == 1 else None
    if new_model is not None and (fitted_on := store.config.fitted_on(settings.targets[0])):
        config["data"] = fitted_on
    with store.folders.new(out, "evaluation", config) as folder:
        if new_model is not None:
            store.model.write(folder, new_model)
            if (rows := settings.targets[0] / store.rows.NAME).is_file():
                shutil.copy(rows, folder)
        kept_in = folder if len(models) == 1 else None
        for at, (entry, target) in enumerate(zip(entries, targets, strict=True)):
            commands = next_steps.after_evaluate(config["command"], target, kept_in)
            entries[at] = replace(entry, evaluation=entry.evaluation.with_commands(commands))
        write = store.evidence.write_comparison if entries[1:] else store.evidence.write
        return EvaluationResult(folder, entries, write(folder, *entries))


def _names(targets: Sequence[Path]) -> list[str]:
    """The last part of each path where that tells them apart, and else the paths as given."""
    short = [target.resolve().name for target in targets]
    return short if len(set(short)) == len(short) else list(map(str, targets))


def _plan(settings: EvaluationSettings) -> list[_Job]:
    """Every target is opened first, so that a fault of the last does not waste an hour."""
    subjects = list(map(SubjectLoader(settings).load, settings.targets))
    inferences = list(map(parse_inference, settings.inference))
    for inference in inferences:
        if not any(inference.suits(subject.file.model) for subject in subjects):
            inference.apply(subjects[0], settings.from_logits)  # raises, and says why
    jobs = []
    for name, subject in zip(_names(settings.targets), subjects, strict=True):
        checks = RobustnessChecks(subject, settings)
        suited = [inference for inference in inferences if inference.suits(subject.file.model)]
        if not suited:
            jobs.append(_Job(name, subject, checks, subject.file.model))
        for way in suited:
            model = way.apply(subject, settings.from_logits)
            jobs.append(
                _Job(f"{name}, {way.name}", subject, checks, model, way.name, way is suited[0])
            )
    return jobs


def _run(job: _Job, settings: EvaluationSettings) -> tuple[Entry, CalibratedClassifier | None]:
    """Return the entry, and the model if it is a new one with a temperature of its own."""
    subject, class_names = job.subject, job.subject.data.class_names
    from_logits = None if job.inference else settings.from_logits
    evaluation = evaluate(
        job.model,
        *subject.test(),
        validation_data=subject.validation(),
        from_logits=from_logits,
        class_names=class_names,
        num_bins=settings.num_bins,
        groups=subject.groups_of(subject.data.test),
        validation_groups=subject.groups_of(subject.data.validation),
        **settings.decisions(class_names),
    )
    subject.require_plausible_order(evaluation.test)
    groups = evaluation.metrics["groups"]
    about_rows = {
        "trained_rows_left_out": subject.data.already_trained_on,
        "groups": groups | {"by": subject.what_groups_are(groups["by"])},
    }
    evaluation = replace(evaluation, metrics={**evaluation.metrics, **about_rows})
    calibrated = None
    if job.inference and (validation := subject.validation()):
        with no_calibration_warnings():  # `evaluate` has just given them
            calibrated = calibrate(
                job.model,
                *validation,
                method="temperature",
                class_names=class_names,
                groups=subject.groups_of(subject.data.validation),
            )
        calibrated.trained_on = subject.trained_on
        calibrated.bit_depth = getattr(subject.file.model, "bit_depth", None)
        calibrated.crop = subject.file.crop
    findings = job.checks.findings(
        job.model if calibrated is None else calibrated, from_logits, evaluation.test.groups
    )
    if job.sweeps:
        findings += job.checks.sweep(evaluation.test.groups, subject.validation_units())
    facts = {
        "Tested on": f"{subject.source}: {len(evaluation.test):,} rows",
        "Read as": " ".join(subject.data.reading),
    }
    entry = Entry(
        job.name,
        evaluation.with_images(subject.data.test.inputs),  # before any flattening
        facts=facts | ({"Inference": job.inference} if job.inference else {}),
        notes=list(_notes(job, settings)),
        findings=findings,
    )
    return entry, calibrated


def _notes(job: _Job, settings: EvaluationSettings) -> Iterator[str]:
    subject = job.subject
    if not (job.inference or isinstance(job.model, CalibratedClassifier)):
        yield (
            "The file holds no calibrator, so it behaves as before calibration. "
            "In Python, mixcal.calibrate gives it one."
        )
    if settings.inference and not job.inference:
        yield advice("`inference` does not apply to this model, so it predicts as it was saved.")
    yield from subject.data.notes
    if subject.data.already_trained_on and subject.unsplit:
        yield (
            "The other images may include those that its calibrator was fitted on, which would "
            "flatter the calibrated figures a little. New images give the cleanest test."
        )
    elif (taken := subject.unsplit) and subject.trained_on is None:
        yield (
            f"{subject.source} has no test part, so {taken} of it was scored. If the model "
            "was trained on those rows, the figures flatter it."
        )


def _with_unknown(
    entry: Entry, target: Path, settings: EvaluationSettings, known_rows: Any
) -> Entry:
    if settings.unknown is None:
        return entry
    metrics = {**entry.evaluation.metrics, "unknown": score_unknown(target, settings, known_rows)}
    return replace(entry, evaluation=replace(entry.evaluation, metrics=metrics))


def _with_provenance(entry: Entry, target: Path, command: str) -> Entry:
    if not target.is_dir():
        facts = {"Model": f"{target.name}, SHA-256 {sha256_of(target)}", **entry.facts}
        return replace(entry, commands=[command], facts=facts)
    config = store.config.read(target)
    facts = {**store.config.facts_of(config), **entry.facts}
    return replace(
        entry,
        history=store.history.read(target),
        commands=[config["command"], command],
        facts=facts,
    )
