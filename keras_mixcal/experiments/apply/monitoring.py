"""Says whether new inputs, without labels, are still like a model's known data."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.unknown import NO_DESCRIPTION
from keras_mixcal.calibration.shift.drift import Watch
from keras_mixcal.calibration.shift.known_data import UNKNOWN_RATE
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import provenance, store
from keras_mixcal.experiments.apply.batch_groups import BatchGroups
from keras_mixcal.experiments.apply.predictor import PredictionSettings
from keras_mixcal.experiments.apply.run import open_predictor
from keras_mixcal.reporting.page import write_page

_StrangeRow = tuple[float, dict[str, Any], Any]  # its strangeness, its record and its picture
_SHOWN = 24
_NEEDS_SCORES = (
    "To monitor scores, calibrate on ten held-out rows or more, with a score for every class."
)


def monitor(
    settings: PredictionSettings,
    paths: Sequence[Path],
    out: Path | None = None,
    tell: Callable[[str], Any] | None = None,
    *,
    group_by: str | None = None,
) -> dict[str, Any]:
    """Do what `mixcal-cli monitor` does, and return its JSON. A page goes to `out`, if given.

    `tell` is told how the inputs are read, and of each that cannot be. `group_by` says which
    rows belong together: `"auto"`, `"none"`, `"folder"`, or a column or an array of the files.
    """
    if out is not None:
        store.folders.check_destination(out)
    predictor = open_predictor(settings, group_by or "auto")
    files = predictor.files_in(paths)
    if (known := predictor.scorer.known) is None:
        is_folder = store.calibration.is_one(settings.target)
        raise InputError(_NEEDS_SCORES if is_folder else NO_DESCRIPTION)
    if tell is not None:
        tell(predictor.reading)
    names = predictor.class_names
    watch = Watch(known, settings.unknown_rate or UNKNOWN_RATE)
    groups = BatchGroups(group_by, watch.sample_size, predictor.kind)
    unreadable = 0
    strangest: list[_StrangeRow] = []
    for batch in predictor.batches(files):
        unreadable += len(batch.errors)
        if tell is not None:
            for at, cause in batch.errors.items():
                tell(f"{batch.ids[at]} cannot be read: {cause}.")
        if (rows := batch.scored) is None:
            continue
        watch.add(rows)
        groups.add(batch)
        familiarity = known.familiarity(rows.strangeness)
        paths_read = batch.readable
        pictures = predictor.kind.previews(batch.inputs)
        for row in np.argsort(-rows.strangeness)[:_SHOWN]:
            record = {
                "path": paths_read[row],
                "class": names[rows.calibrated[row].argmax()],
                "confidence": round(float(rows.calibrated[row].max()), 6),
                "familiarity": round(float(familiarity[row]), 6),
            }
            picture = None if pictures is None else pictures[row].copy()
            strangest.append((float(rows.strangeness[row]), record, picture))
        strangest = heapq.nlargest(_SHOWN, strangest, key=lambda strange: strange[0])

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
        flags = asdict(settings)
        flags |= {"class_order": list(settings.class_order or ()), "group_by": group_by}
        del flags["target"], flags["top_k"]
        command = provenance.command_line("monitor", [settings.target, *paths], flags)
        config = {"command": command, "versions": provenance.versions()}
        page = out / store.evidence.REPORT
        with store.folders.new(out, "monitor", config):
            write_page("monitor.html", page, result=result, strangest=strangest, command=command)
            store.json_file.write(out / store.findings.MONITOR, result)
    return result
