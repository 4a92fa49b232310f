"""Says whether new inputs, without labels, are still like a model's known data."""

import copy
import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.unknown import NO_DESCRIPTION
from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.calibration.shift.drift import Watch
from keras_mixcal.calibration.shift.known_data import UNKNOWN_RATE
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.data.kinds.vectors import VECTORS
from keras_mixcal.data.table_preparation import TablePreparation
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import provenance, store
from keras_mixcal.experiments.apply.predictor import Batch, PredictionSettings
from keras_mixcal.experiments.apply.request_log import RequestLog, is_log
from keras_mixcal.experiments.apply.run import open_predictor
from keras_mixcal.reporting.page import write_page

_StrangeRow = tuple[float, dict[str, Any], Any]  # its strangeness, its record and its picture
_SHOWN = 24
_WIDEST = 1024  # columns that are kept, to find groups by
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
    if not any(map(is_log, paths)):
        batches = predictor.batches(predictor.files_in(paths))
    else:
        batches = (b for path in paths for b in RequestLog(predictor, path).batches(group_by))
    if (known := predictor.scorer.known) is None:
        is_folder = store.calibration.is_one(settings.target)
        raise InputError(_NEEDS_SCORES if is_folder else NO_DESCRIPTION)
    if tell is not None:
        tell(predictor.reading)
    names = predictor.class_names
    preparation = predictor.preparation
    table = preparation if isinstance(preparation, TablePreparation) else None
    watch = Watch(known, settings.unknown_rate or UNKNOWN_RATE, table.known if table else ())
    groups = BatchGroups(group_by, watch.sample_size, predictor.kind)
    unreadable = 0
    strangest: list[_StrangeRow] = []
    for batch in batches:
        unreadable += len(batch.errors)
        if tell is not None:
            for at, cause in batch.errors.items():
                tell(f"{batch.ids[at]} cannot be read: {cause.rstrip('.')}.")
        if (rows := batch.scored) is None:
            continue
        watch.add(rows, None if table is None or batch.inputs is None else table.bins(batch.inputs))
        groups.add(batch)
        familiarity = known.familiarity(rows.strangeness)
        paths_read = batch.readable
        pictures = predictor.kind.previews(batch.inputs, predictor.column_names)
        for row in np.argsort(-rows.strangeness)[:_SHOWN]:
            record = {
                "path": paths_read[row],
                "class": names[rows.calibrated[row].argmax()],
                "confidence": round(float(rows.calibrated[row].max()), 6),
                "familiarity": round(float(familiarity[row]), 6),
            }
            picture = None if pictures is None else copy.copy(pictures[row])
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
            store.json_file.write(out / store.evidence.MONITOR, result)
    return result


class BatchGroups:
    """Keeps what shows the groups, of the rows that any `Sample` of `size` takes from a stream."""

    def __init__(self, group_by: str | None, size: int, kind: InputKind) -> None:
        self._kind = kind
        self._finds = group_by in (None, "auto")
        self._samples: dict[str, Sample] = defaultdict(lambda: Sample(size))

    def add(self, batch: Batch) -> None:
        """Take the next rows, some of which are readable."""
        assert batch.scored is not None
        predicted = batch.scored.calibrated.argmax(axis=1)
        names = np.full(len(predicted), "", object) if batch.groups is None else batch.groups
        self._samples["predicted"].add(predicted)
        self._samples["names"].add(names)
        if not self._finds or batch.inputs is None:
            return
        if self._kind is IMAGES and IMAGES.previews(batch.inputs) is None:
            self._kind = VECTORS  # a signal that is one value wide
        self._samples["sketches"].add(_narrowed(self._kind.sketches(batch.inputs)))
        if self._kind.has_scenes and batch.scored.features is not None:
            self._samples["features"].add(_narrowed(batch.scored.features))

    def result(self) -> tuple[np.ndarray | None, bool]:
        """Return the groups of the sampled rows, and whether the user has declared them."""
        sampled = {name: sample.taken()[1] for name, sample in self._samples.items()}
        names = sampled.get("names", ())
        if not self._finds or any(names):
            return group_ids(names, len(names)), True
        if "sketches" not in sampled:
            return None, False
        search = self._kind.search(sampled["sketches"])
        ids, _ = search.groups(sampled["predicted"], sampled.get("features"), are_guesses=True)
        return group_ids(ids, len(ids)), False


def _narrowed(rows: np.ndarray) -> np.ndarray:
    """Return at most `_WIDEST` finite columns of each row. Thumbnails and cells stay."""
    if rows.ndim == 1 or rows.dtype == object:
        return rows
    x = rows.reshape(len(rows), -1)
    step = math.ceil(x.shape[1] / _WIDEST)
    return np.nan_to_num(x[:, ::step].astype(np.float32), posinf=0, neginf=0)
