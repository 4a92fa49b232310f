"""`mixcal.fit`, which `mixcal-cli fit` goes through too."""

import os
from pathlib import Path
from typing import Any

from keras_mixcal.data import Dataset
from keras_mixcal.data.data_frames import as_table_of_files, as_vectors
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.run import Run
from keras_mixcal.experiments.fit import console, processes
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.planning import plan_run
from keras_mixcal.experiments.fit.resuming import plan_to_resume
from keras_mixcal.experiments.fit.run import execute_run
from keras_mixcal.experiments.fit.settings import RunSettings


def fit(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Run:
    """Train, calibrate and write a run's folder, as `mixcal-cli fit` does.

    This seeds the global random generators. Among several JAX processes, use the command.

    Args:
        data: A name or a path, as the command takes it; or a DataFrame with a column of labels,
            and either a column of image files or columns of numbers.
        out: A new or empty folder. The default is the first free `runs/<data>-<method>`.
        resume: Go on with the run in the folder, if there is one. A finished one is only read.
        verbose: Whether to say on stderr what is trained, and how far it is.
        settings: The command's flags, such as `method="lambda"`, `alpha=0.4` or `epochs=20`.
    """
    dataset = None
    if not hasattr(data, "columns"):
        if not isinstance(data, str | os.PathLike):
            raise InputError(
                f"`data` is a name, a path or a DataFrame. Received: {type(data).__name__}. For "
                "arrays, use `MixcalClassifier`, or save them as an .npz file."
            )
        source = os.path.expanduser(data)
    elif table := as_table_of_files(data):
        source = str(table)
    else:
        source = store.run_data.IN_MEMORY
        dataset = as_vectors(data, settings.get("label_column"), settings.get("group_by"))
    folder = None if out is None else Path(out).expanduser()
    asked = RunSettings.from_flags(source, settings)
    if not verbose:
        return execute_run(planned(asked, folder, resume, dataset), folder, resume=resume)
    with console.stage_progress():
        plan = planned(asked, folder, resume, dataset)
    return execute_aloud(plan, folder, resume)


def planned(
    settings: RunSettings, out: Path | None, resume: bool, dataset: Dataset | None = None
) -> RunPlan:
    """Return the plan of a new run, or of the one to go on with."""
    if resume and dataset is None:
        return plan_to_resume(settings, out)
    if not resume and processes.count() == 1:  # before the data is read, which may take long
        store.folders.check_destination(out)
    return plan_run(settings, dataset)


def execute_aloud(plan: RunPlan, out: Path | None, resume: bool) -> Run:
    """Carry out a plan, and say on stderr what is trained and how far it is."""
    console.print_plan(plan)
    with console.training_progress(plan) as epochs, console.stage_progress():
        return execute_run(plan, out, [epochs], resume)
