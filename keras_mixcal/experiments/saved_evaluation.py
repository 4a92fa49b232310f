"""Evaluates run folders and `.keras` files, alone or side by side."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from keras_mixcal.calibration.conformal import COVERAGE
from keras_mixcal.calibration.figures import NUM_BINS
from keras_mixcal.data.held_out import HeldOut, load_held_out
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import machine, model_file, provenance, run_folder
from keras_mixcal.experiments.evidence import read_history, rescore_folder, write_evidence
from keras_mixcal.reporting import Entry, write_report
from keras_mixcal.reporting.spreadsheet import write_csv
from keras_mixcal.serving import CalibratedClassifier, evaluate
from keras_mixcal.serving.logits_reader import LogitsReader


@dataclass(frozen=True)
class EvaluationSettings:
    """What a user asks of `mixcal-cli evaluate`.

    Attributes:
        targets: Folders that `fit` or `calibrate` wrote, and `.keras` files.
        data: What to run the models on. Without it, the folders' saved predictions are scored.
        input_range: What the pixels 0 and 255 become before a model sees them.
        from_logits: For a model whose last layer does not tell.
    """

    targets: Sequence[Path]
    data: str | None = None
    input_range: tuple[float, float] | None = None
    from_logits: bool | None = None
    num_bins: int = NUM_BINS
    coverage: float = COVERAGE

    def command(self) -> str:
        """Return the command line that repeats the evaluation."""
        flags = {
            "data": self.data,
            "input_range": self.input_range,
            "outputs": provenance.outputs_flag(self.from_logits),
            "bins": self.num_bins,
            "coverage": self.coverage,
        }
        return provenance.command_line("evaluate", self.targets, flags)


@dataclass(frozen=True)
class EvaluationResult:
    """The folder that was written, an entry for each target, and the content of `metrics.json`."""

    folder: Path
    entries: Sequence[Entry]
    metrics: dict[str, Any]


def evaluate_saved(
    settings: EvaluationSettings, out: Path | None = None, announce: Callable[[str], Any] = str
) -> EvaluationResult:
    """Score each target, and write one report. The targets are left as they are.

    Args:
        settings: What to evaluate.
        out: A new or empty folder. The default is the first free `runs/evaluation`.
        announce: Is told each target's name as its turn comes.
    """
    _check(settings)
    run_folder.check_destination(out)
    load_data = functools.lru_cache(1)(load_held_out)
    entries = []
    for name, target in zip(_names(settings.targets), settings.targets, strict=True):
        announce(name)
        if settings.data is None:
            options = {"num_bins": settings.num_bins, "coverage": settings.coverage}
            entry = Entry(name, rescore_folder(target, **options))
        else:
            entry = _run_model(name, target, settings, functools.partial(load_data, settings.data))
        entries.append(_with_provenance(entry, target, settings.command()))

    config = {"command": settings.command(), "versions": machine.versions()}
    folder = run_folder.claim_folder(out, "evaluation", config)
    write = _write_comparison if entries[1:] else write_evidence
    return EvaluationResult(folder, entries, write(folder, *entries))


def _check(settings: EvaluationSettings) -> None:
    if not settings.targets:
        raise InputError("There is nothing to evaluate. Name a run's folder or a .keras file.")
    if len({target.resolve() for target in settings.targets}) < len(settings.targets):
        raise InputError("A run or file is named twice. Name each once.")
    for target in settings.targets:
        if not target.exists():
            raise InputError(f"There is no {target}. Name a run's folder or a .keras file.")
        if target.is_dir():
            run_folder.read_json(target, run_folder.METRICS)
            if settings.data is not None and not (target / run_folder.MODEL).exists():
                raise InputError(f"{target} holds predictions but no model. Leave out --data.")
        elif target.suffix != ".keras":
            raise InputError(
                f"{target} is neither a run's folder nor a .keras file. For a file of logits or "
                "probabilities, use `mixcal-cli calibrate`."
            )
        elif settings.data is None:
            raise InputError(f"{target} holds no test rows. Pass --data, or name a run's folder.")
    if settings.data is None and (settings.input_range, settings.from_logits) != (None, None):
        raise InputError("--input-range and --outputs are for running a model. Pass --data too.")
    low, high = settings.input_range or (0, 1)
    if not -math.inf < low < high < math.inf:
        raise InputError(f"--input-range needs a low and a higher end. Received: {low} {high}")


def _names(targets: Sequence[Path]) -> list[str]:
    """The last part of each path where that tells them apart, and else the paths as given."""
    short = [target.resolve().name for target in targets]
    return short if len(set(short)) == len(short) else list(map(str, targets))


def _run_model(
    name: str,
    target: Path,
    settings: EvaluationSettings,
    load_data: Callable[[int | None], HeldOut],
) -> Entry:
    model = model_file.load_classifier(target / run_folder.MODEL if target.is_dir() else target)
    shape = model_file.row_shape(model)
    data = load_data(shape[0] if shape and len(shape) == 3 else None)
    inputs = {
        part: model_file.as_model_inputs(rows.images, shape, settings.input_range)
        for part, rows in data.parts.items()
    }
    reader = LogitsReader(model, inputs["test"][:1], settings.from_logits, own_weights=False)
    is_ours = isinstance(model, CalibratedClassifier)
    data = data.for_classes(reader.num_classes, model.class_names if is_ours else None)
    labelled = {part: (inputs[part], rows.labels) for part, rows in data.parts.items()}
    evaluation = evaluate(
        model,
        *labelled["test"],
        validation_data=labelled.get("val"),
        from_logits=settings.from_logits,
        class_names=data.class_names,
        num_bins=settings.num_bins,
        coverage=settings.coverage,
    )
    notes = []
    if not is_ours:
        notes.append(
            "The file holds no calibrator, so it behaves as before calibration. "
            "In Python, mixcal.calibrate gives it one."
        )
    if data.test_is_cut and not target.is_dir():
        notes.append(
            f"{settings.data} has no test part, so a fixed fifth of it was scored. If the model "
            "was trained on those rows, the figures flatter it."
        )
    facts = {"Tested on": f"{settings.data}: {len(evaluation.test):,} rows"}
    images = data.parts["test"].images  # before any flattening
    return Entry(name, evaluation.with_images(images), facts=facts, notes=notes)


def _with_provenance(entry: Entry, target: Path, command: str) -> Entry:
    if not target.is_dir():
        facts = {"Model": f"{target.name}, SHA-256 {provenance.sha256_of(target)}", **entry.facts}
        return replace(entry, commands=[command], facts=facts)
    config = run_folder.read_json(target, run_folder.CONFIG)
    facts = {**provenance.facts_of(config), **entry.facts}
    return replace(
        entry, history=read_history(target), commands=[config["command"], command], facts=facts
    )


def _write_comparison(folder: Path, *entries: Entry) -> dict[str, Any]:
    runs = {entry.name: entry.evaluation.metrics for entry in entries}
    rows = [
        {
            "run": name,
            "rows": metrics["test_rows"],
            "temperature": metrics["temperature"],
            **metrics["test"],
        }
        for name, metrics in runs.items()
    ]
    write_csv(folder / run_folder.COMPARISON, list(rows[0]), (row.values() for row in rows))
    write_report(folder / run_folder.REPORT, *entries)
    metrics = {"format": run_folder.FORMAT, "runs": runs}
    run_folder.write_json(folder / run_folder.METRICS, metrics)
    return metrics
