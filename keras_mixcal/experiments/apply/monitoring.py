"""Says whether new inputs, without labels, are still like a model's known data."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.unknown import NO_DESCRIPTION
from keras_mixcal.calibration.evaluation import are_images
from keras_mixcal.calibration.shift.drift import Watch
from keras_mixcal.calibration.shift.known_data import UNKNOWN_RATE
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import provenance, store
from keras_mixcal.experiments.apply.batch_groups import BatchGroups
from keras_mixcal.experiments.apply.opening import predictor_and_files
from keras_mixcal.experiments.apply.records import PredictionSettings
from keras_mixcal.reporting import shift_pages

_SHOWN = 24
_NEEDS_SCORES = (
    "To monitor scores, calibrate on ten held-out rows or more, with a score for every class."
)


def monitor(
    settings: PredictionSettings,
    paths: Sequence[Path],
    out: Path | None = None,
    tell: Callable[[str], Any] = str,
    *,
    group_by: str | None = None,
) -> dict[str, Any]:
    """Do what `mixcal-cli monitor` does, and return its JSON. A page goes to `out`, if given.

    `tell` is told how the inputs are read, and of each that cannot be. `group_by` says which
    rows belong together: `"auto"`, `"none"`, `"folder"`, or a column or an array of the files.
    """
    if out is not None:
        store.folders.check_destination(out)
    predictor, files = predictor_and_files(settings, paths, group_by or "auto")
    if (known := predictor.scorer.known) is None:
        is_folder = store.calibration.is_one(settings.target)
        raise InputError(_NEEDS_SCORES if is_folder else NO_DESCRIPTION)
    tell(predictor.reading)
    watch, names = Watch(known, settings.unknown_rate or UNKNOWN_RATE), predictor.class_names
    unreadable, strangest = 0, list[tuple[float, dict[str, Any], Any]]()
    groups = BatchGroups(group_by, watch.sample_size)
    for batch in predictor.batches(files):
        for at, cause in batch.errors.items():
            tell(f"{batch.ids[at]} cannot be read: {cause}.")
        unreadable += len(batch.errors)
        if (rows := batch.scored) is None:
            continue
        watch.add(rows)
        groups.add(batch)
        familiarity, paths_read = known.familiarity(rows.strangeness), batch.readable
        pictures = batch.inputs if batch.inputs is not None and are_images(batch.inputs) else None
        for row in np.argsort(-rows.strangeness)[:_SHOWN]:
            record = {
                "path": paths_read[row],
                "class": names[rows.calibrated[row].argmax()],
                "confidence": round(float(rows.calibrated[row].max()), 6),
                "familiarity": round(float(familiarity[row]), 6),
            }
            picture = None if pictures is None else pictures[row].copy()
            strangest.append((-float(rows.strangeness[row]), record, picture))
        strangest = sorted(strangest, key=lambda each: each[0])[:_SHOWN]

    result = watch.result(*groups.result())
    result |= {
        "class_shares": dict(zip(names, result["class_shares"], strict=True)),
        "known_class_shares": dict(zip(names, known.class_shares.tolist(), strict=True)),
        "known_accuracy": float(predictor.scorer.held_out(Policy()).needed("answers")[1].mean()),
        "has_features": known.distance is not None,
        "unreadable": unreadable,
        "least_familiar": [record for _, record, _ in strangest],
    }
    if out is not None:
        flags = {
            key: value for key, value in vars(settings).items() if key not in ("target", "top_k")
        }
        command = provenance.command_line(
            "monitor",
            [settings.target, *paths],
            flags | {"class_order": list(settings.class_order or ()), "group_by": group_by},
        )
        with store.folders.new(
            out, "monitor", {"command": command, "versions": provenance.versions()}
        ):
            shown = [picture for *_, picture in strangest]
            shift_pages.write_monitor(out / store.evidence.REPORT, result, shown, command)
            store.json_file.write(out / store.findings.MONITOR, result)
    return result
