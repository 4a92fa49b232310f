"""Writes the rows of a pool that are most worth labelling, as a table and as a page."""

import contextlib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.data.label_files import (
    MOST_QUESTIONS,
    RANDOM,
    UNSURE,
    Answer,
    Question,
    read_answers,
)
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import provenance, store
from keras_mixcal.experiments.apply.predictor import PredictionSettings
from keras_mixcal.experiments.apply.run import Run, open_predictor
from keras_mixcal.experiments.labelling.picking import RANDOM_SHARE, pick
from keras_mixcal.experiments.labelling.pool import Pool


def label(
    run: str | Path,
    pool: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    count: int = 100,
    random_share: float = RANDOM_SHARE,
    labels: Sequence[str] | None = None,
    group_by: str | None = None,
    tell: Callable[[str], Any] = lambda sentence: None,
) -> dict[str, Any]:
    """Do what `mixcal-cli label` does, and return its JSON.

    Args:
        run: A run's folder, or a `.keras` file.
        pool: Files or folders of unlabelled inputs, as for `predict`.
        out: A new or empty folder. The default is the first free `runs/labels`.
        count: How many rows to pick, of at most 5,000.
        random_share: The share of those that is picked at random.
        labels: Files of labels that the run was not fitted with, whose rows are left out too.
        group_by: Where the pool declares its groups. The default is as in the run's data.
        tell: Is told of each input that cannot be read.
    """
    run, out = Path(run), None if out is None else Path(out)
    places = [Path(pool)] if isinstance(pool, str | Path) else list(map(Path, pool))
    if not 0 < count <= MOST_QUESTIONS:
        raise InputError(f"`count` must be from 1 to {MOST_QUESTIONS:,}. Received: {count}")
    if not 0 <= random_share <= 1:
        raise InputError(f"`random_share` must be from 0 to 1. Received: {random_share}")
    if store.calibration.is_one(run):
        raise InputError(f"{run} holds no model to pick by. Name a folder from `fit`.")
    store.folders.check_destination(out)
    model, fitted_on = Run(run).model, store.config.fitted_on(run) or {}
    groups = group_by or fitted_on.get("group_by") or "auto"
    if not group_by and fitted_on.get("kind") == IMAGES.name and groups != "folder":
        groups = "auto"  # a folder of photos has no columns
    predictor = open_predictor(PredictionSettings(run), groups, model)
    names, columns = predictor.class_names, predictor.column_names or ()
    if predictor.preparation is None:
        columns = ()
    answers = [answer for file in labels or () for answer in read_answers(Path(file), columns)]
    answers += _answers_of_run(fitted_on, columns)

    rows = Pool.scored(predictor, predictor.files_in(places), tell)
    labelled = store.run_data.labelled_rows(run)
    free, lots = rows.unlabelled(labelled, getattr(model, "trained_on", None), answers)
    if not len(free):
        raise InputError("Every row of the pool is labelled already, or is a copy of such a row.")
    second, first = np.partition(rows.probs[free], -2, axis=1)[:, -2:].T
    unsure, random = pick(first - second, rows.features[free], lots, count, random_share)
    # Shuffled, so that whoever stops early has labelled some of each.
    picks = np.random.default_rng(0).permutation(np.append(unsure, random))
    questions = [
        _question(rows, free[at], names, RANDOM if at in random else UNSURE) for at in picks
    ]

    flags = {"count": count, "random_share": random_share, "labels": labels, "group_by": group_by}
    command = provenance.command_line("label", [run, *places], flags)
    bit_depth = fitted_on.get("bit_depth")
    config = {"command": command, "versions": provenance.versions()}
    unfitted = [file for file in labels or () if file not in (fitted_on.get("labels") or ())]
    fit = shlex.join(
        [*shlex.split(store.config.fit_command(run)), *provenance.flag_words("labels", unfitted)]
    )
    with store.folders.new(out, "labels", config) as folder:
        refit = store.questions.write(folder, questions, names, columns, fit, bit_depth)
    return {
        "labels": str(folder / store.questions.TABLE),
        "page": str(folder / store.questions.PAGE),
        "pool": len(rows.paths),
        "left_out": len(rows.paths) - len(free),
        "knows_near_copies": labelled is not None,
        UNSURE: len(unsure),
        RANDOM: len(random),
        "next": refit,
    }


def _answers_of_run(fitted_on: Mapping[str, Any], columns: Sequence[str]) -> Iterator[Answer]:
    for file in store.run_data.label_files(fitted_on):
        with contextlib.suppress(InputError):  # the model still knows the rows that were added
            yield from read_answers(Path(file), columns)


def _question(pool: Pool, row: int, class_names: Sequence[str], chosen: str) -> Question:
    picture = None
    if pool.kind is IMAGES:
        picture = pool.paths[row] if pool.inputs is None else pool.inputs[row]
    shown = {"cells": pool.cells_of(row), "picture": picture, "group": pool.groups[row]}
    return Question.of(pool.paths[row], pool.probs[row], class_names, chosen=chosen, **shown)
