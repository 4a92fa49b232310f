"""Answers the files and the rows of requests. Nothing in them is taken for a path or a URL."""

import itertools
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data.records import RECORD_ENDINGS, as_cell, table_of_mappings
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.apply.predictor import Batch, PredictionSettings, ScorePredictor
from keras_mixcal.experiments.apply.request_log import RequestLog
from keras_mixcal.experiments.apply.run import open_predictor

Named = Sequence[tuple[str, Any]]  # what each row or file goes by, and its content


class Answerer:
    """Opens the model and the log, and raises now if either cannot be used."""

    def __init__(self, settings: PredictionSettings, log: Path | None = None) -> None:
        if settings.class_shares == "auto":  # one client's rows would change another's answers
            raise InputError("A server cannot estimate `class_shares`. Name a file of them.")
        self.predictor = open_predictor(settings, "auto" if log else "none")
        self.predictor.uses_cache = False
        self._log = None if log is None else RequestLog(self.predictor, log)
        if self._log:
            if self.predictor.scorer.known is None:
                raise InputError(f"{settings.target} cannot be monitored. Leave out `log`.")
            self._log.append(Batch([], None))

    def of_files(self, files: Named) -> list[dict]:
        """Return the records of files' bytes. A file that `predict` would refuse gets one error."""
        batches = []
        for name, content in files:
            ending = next((e for e in (*RECORD_ENDINGS, ".npz") if name.lower().endswith(e)), "")
            prefix = f"{name}: " if len(files) > 1 else ""
            with tempfile.TemporaryDirectory() as folder:
                Path(path := str(Path(folder, f"upload{ending}"))).write_bytes(content)
                try:
                    for part in list(self.predictor.batches([Path(path)])):
                        ids = [n.replace(path, name) if path in n else prefix + n for n in part.ids]
                        batches.append(replace(part, ids=ids))
                except Exception as error:  # each format's library has its own for a damaged file
                    batches.append(Batch([name], None, {0: str(error).replace(path, name)}))
        return self._records(batches)

    def of_rows(self, rows: Named) -> list[dict]:
        """Return a record for each value from JSON, or for each photo's bytes."""
        # Among rows with other keys, a missing or misspelt one would pass for a gap.
        runs = itertools.groupby(rows, lambda r: r[1].keys() if type(r[1]) is dict else type(r[1]))
        return self._records([batch for _, run in runs for batch in self._of_run(list(run))])

    def _of_run(self, run: Named) -> list[Batch]:
        """Rows that are refused together are tried again in halves."""
        try:
            batches = list(self.predictor.batches(self._as_inputs([row for _, row in run])))
            if sum(len(batch.ids) for batch in batches) != len(run):
                raise InputError("Each of the `inputs` must be one whole row.")
        except Exception as error:
            if len(run) > 1:
                halves = self._of_run(run[: len(run) // 2]) + self._of_run(run[len(run) // 2 :])
                if any(batch.errors for batch in halves):  # or else only many rows show the fault
                    return halves
            return [Batch([name], None, {0: str(error)}) for name, _ in run]
        rows = iter(run)
        return [replace(b, ids=[_id_of(*next(rows), found) for found in b.ids]) for b in batches]

    def _as_inputs(self, rows: list[Any]) -> Any:
        """Return rows of one type in a form in which no string can name a file."""
        if isinstance(rows[0], bytes):
            return rows
        if self.predictor.preparation is not None and rows[0] is not None:
            return np.array(rows, object)
        if isinstance(rows[0], dict) and isinstance(self.predictor, ScorePredictor):
            return table_of_mappings(rows, "`inputs`")
        x = np.array(rows)
        if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
            raise InputError("It is null, or no list of finite numbers. A file must be uploaded.")
        return x

    def _records(self, batches: list[Batch]) -> list[dict]:
        try:
            for batch in batches:
                if self._log:
                    self._log.append(batch)
        except (OSError, InputError) as error:
            warnings.warn(f"Some answers are missing from the log: {error}", stacklevel=1)
        return list(self.predictor.records(batches))


def _id_of(name: str, row: Any, found: str) -> str:
    return found if isinstance(row, dict) and found in map(as_cell, row.values()) else name
