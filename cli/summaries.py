"""What `fit` prints before and after a run."""

from typing import TYPE_CHECKING

import click
from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from keras_mixcal.experiments import RunPlan, RunResult

FEW_MISTAKES = 10


def print_plan(plan: "RunPlan") -> None:
    """Say on stderr what is about to be trained."""
    data, recipe = plan.dataset, plan.recipe
    options = "".join(f", {name} {value}" for name, value in plan.method_options.items())
    lines = [
        f"Data:    {data.name}, {len(data.class_names)} classes of "
        f"{'x'.join(map(str, data.image_shape))} images: {len(data.train):,} to train on, "
        f"{len(data.validation):,} for the temperature, {len(data.test):,} to test on",
        f"Method:  {plan.settings.method}{options}",
        f"Recipe:  {plan.recipe_name}: model {recipe.model}, epochs {recipe.epochs}, "
        f"augment {recipe.augment}",
    ]
    if plan.recipe_note:
        lines.append(f"         Chosen because {plan.recipe_note}")
    click.echo("\n".join(lines), err=True)


def print_result(plan: "RunPlan", result: "RunResult") -> None:
    """Print the test figures and where the model is."""
    from keras_mixcal.experiments.run_folder import MODEL

    test = result.metrics["test"]
    cells = {
        "method": plan.settings.method,
        "accuracy": f"{test['accuracy']:.2%}",
        "raw ECE": f"{test['ece']:.2%}",
        "temperature": f"{result.metrics['temperature']:.3f}",
        "calibrated ECE": f"{test['calibrated_ece']:.2%}",
        "calibrated NLL": f"{test['calibrated_nll']:.3f}",
    }
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in cells:
        table.add_column(heading, justify="left" if heading == "method" else "right")
    table.add_row(*cells.values())
    click.echo(f"\nOn {len(plan.dataset.test):,} test images:\n")
    Console().print(table)
    if 0 < (mistakes := result.metrics["validation_mistakes"]) < FEW_MISTAKES:
        click.echo(
            f"\nThe temperature is rough: it is learned from mistakes, and the model made "
            f"{mistakes} on the {len(plan.dataset.validation):,} held-out images."
        )
    click.echo(f"\nSaved the calibrated model as {result.folder / MODEL}")
