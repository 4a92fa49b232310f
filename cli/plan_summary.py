"""What the commands say before they start. A command imports it in its body."""

import click

from keras_mixcal.data import ImageDataset
from keras_mixcal.data.summary import class_counts
from keras_mixcal.experiments import RunPlan, machine

_SHOWN_CLASSES = 24


def print_plan(plan: RunPlan) -> None:
    """Say on stderr what is about to be trained."""
    data, recipe = plan.dataset, plan.recipe
    options = "".join(f", {name} {value}" for name, value in plan.method_options.items())
    lines = [
        f"Data:    {data.name}, {len(data.class_names)} classes of "
        f"{'x'.join(map(str, data.image_shape))} images: {len(data.train):,} to train on, "
        f"{len(data.validation):,} to calibrate on, {len(data.test):,} to test on",
        *(f"         {sentence}" for sentence in data.reading),
        *(_counts_by_class(data) if data.train.names is not None or recipe.class_weight else ()),
        f"Method:  {plan.settings.method}{options}",
        f"Recipe:  {plan.recipe_name}: model {recipe.model}, epochs {recipe.epochs}, "
        f"augment {recipe.augment}, {recipe.precision}",
    ]
    if plan.recipe_note:
        lines.append(f"         Chosen because {plan.recipe_note}")
    click.echo("\n".join(lines), err=True)
    print_device(indent=9)
    print_data_remarks(plan)


def print_device(indent: int = 0) -> None:
    """Say on stderr what does the work, and warn of a GPU that does not."""
    click.echo(" " * indent + f"Device: {machine.device_in_words()}", err=True)
    if unused := machine.unused_gpu():
        click.echo(f"Warning: {unused}", err=True)


def print_data_remarks(plan: RunPlan) -> None:
    """Say on stderr what was left out of the data, and what is wrong with the rest."""
    for heading, remarks in (("Note:   ", plan.dataset.notes), ("Warning:", plan.warnings)):
        for remark in remarks:
            click.echo(f"{heading} {remark}", err=True)


def _counts_by_class(data: ImageDataset) -> list[str]:
    """Of many classes, the smallest are shown."""
    counts = class_counts(data)
    shown = sorted(counts.sum(axis=1).argsort(kind="stable")[:_SHOWN_CLASSES])
    rows = [("train", "val", "test", "class"), *((*counts[k], data.class_names[k]) for k in shown)]
    lines = ["      {:>8}{:>7}{:>7}  {}".format(*row) for row in rows]
    more = len(counts) - len(shown)
    return lines + [f"{'':30}and {more:,} classes that are as large or larger"] * bool(more)
