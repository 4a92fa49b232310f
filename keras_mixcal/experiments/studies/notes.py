"""The sentences under a study's table."""

from collections.abc import Collection, Iterable, Sequence

from keras_mixcal.data.summary import parts_in_words
from keras_mixcal.experiments.fit.network_recipe import NetworkRecipe
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.studies.finished_run import FinishedRun

RunsByRow = Iterable[Sequence[FinishedRun]]

_RECIPE_IN_WORDS = {
    "model": "network",
    "epochs": "epochs",
    "batch_size": "batch size",
    "learning_rate": "learning rate",
    "l2": "weight decay",
    "momentum": "momentum",
    "nesterov": "Nesterov momentum",
    "augment": "augmentation",
    "calibrator": "calibrator",
    "objective": "the temperature minimises",
    "precision": "precision",
}


def setting(plan: RunPlan) -> str:
    """Say what was trained, on what."""
    data, recipe = plan.dataset, plan.recipe
    return (
        f"Recipe {plan.recipe_name}: {recipe.model}, {recipe.epochs} epochs, {recipe.precision}. "
        f"{data.name}: {parts_in_words(data)}, the same for every run."
    )


def differences(plan: RunPlan, theirs: NetworkRecipe, their_seeds: int, our_seeds: set[int]) -> str:
    """Say how a run's recipe differs from a paper's."""
    ours = plan.recipe
    clauses = []
    for name, words in _RECIPE_IN_WORDS.items():
        if getattr(ours, name) not in (getattr(theirs, name), None):
            clauses.append(f"{words} {getattr(ours, name)} ({getattr(theirs, name)})")
    if ours.muon is not None:
        clauses.append("Muon for the kernels (SGD)")
    if ours.refresh_batch_norm:
        clauses.append("batch norm refreshed on unmixed images (as trained)")
    if ours.shift_share < 1 and ours.augment != "none":
        clauses.append(f"{ours.shift_share:.0%} of the full shift (all)")
    if ours.drops != theirs.drops:
        shape = "linear" if ours.triangle else "cosine"
        clauses.append("other drops" if ours.drops else f"a {shape} schedule (tenfold drops)")
    if "pairing" in theirs.method_options and ours.method_options != theirs.method_options:
        clauses.append("MIT's pairing halves (permutation)")
    if plan.settings.train_size is not None:
        clauses.append(f"{len(plan.dataset.train):,} training images (all)")
    if our_seeds != {their_seeds}:
        clauses.append(f"seeds {' or '.join(map(str, sorted(our_seeds)))} ({their_seeds})")
    if not clauses:
        return "The recipe is the paper's, as far as it is known."
    return f"Ours differs from the paper's, which is in brackets: {'; '.join(clauses)}."


def reading(rows: RunsByRow, figures: Collection[str]) -> list[str]:
    """Say what the signs and figures mean."""
    notes = []
    if any(len(runs) > 1 for runs in rows):
        notes.append(
            "± is the standard deviation over seeds. A difference is within noise unless it passes "
            "both Welch's test at 95% and one run's 95% margin over the test rows."
        )
    if "optimal_ece" in figures:
        notes.append("Optimal ECE fits the temperature on the test rows: a bound, never a result.")
    return notes


def doubts(rows: RunsByRow) -> list[str]:
    """Say why the table may mislead."""
    rows = [runs for runs in rows if runs]
    cautions = []
    if rows and all(len(runs) == 1 for runs in rows):
        cautions.append(
            "Every row is one seed, so noise here counts the test rows only, and not the luck of "
            "training. Run three seeds before you choose a method."
        )
    elif any(len(runs) == 1 for runs in rows):
        cautions.append("A row of one seed has no spread of its own, and is judged by the others'.")
    machines = {
        tuple(run.config[key] for key in ("backend", "device", "processor", "cores"))
        for runs in rows
        for run in runs
    }
    if len(machines) > 1:
        cautions.append("The runs come from several machines or backends, so their times differ.")
    return cautions
