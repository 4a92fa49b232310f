"""Each field of a command's settings has its flag, and the library's sentences name it so."""

import dataclasses
import shlex
from pathlib import Path

import click
import pytest

from keras_mixcal import experiments
from keras_mixcal.experiments.provenance import command_line
from mixcal_cli.program import main
from mixcal_cli.startup import in_flags
from support import context_of

# The settings of each command, and the least that it needs.
COMMANDS = {
    "fit": (experiments.RunSettings, ["digits", "--method", "erm"]),
    "evaluate": (experiments.EvaluationSettings, ["run"]),
    "predict": (experiments.PredictionSettings, ["run", "photos"]),
    "reproduce": (experiments.ReproductionSettings, []),
}
NO_FLAGS = {"method_options", "experiments"}
FIELDS = [
    (name, field.name)
    for name, (settings, _) in COMMANDS.items()
    for field in dataclasses.fields(settings)
    if field.name not in NO_FLAGS
]
LISTS = {"class_order": ["a,b", "c"], "eps": [0.5, 8.0], "inference": ["mi", "lam=0.8"]}
LISTS["drop_columns"] = ["Sample Number", "a,b"]
LISTS["labels"] = ["round 1/labels.csv", "a,b.csv"]


def value_for(option):
    """One that the option takes, and that is not its default."""
    if option.name == "from_logits":
        return False
    if option.name in LISTS or option.is_flag:
        return LISTS.get(option.name, True)
    if isinstance(option.type, click.Choice):
        return option.type.choices[-1]
    by_type = {"file": Path("a b"), "integer": 9, "float": 0.25, "<float": (-1.0, 1.0)}
    return by_type.get(option.type.name.split()[0], 0.25 if option.callback else "a b")


@pytest.mark.parametrize(("command", "field"), FIELDS)
def test_the_command_that_a_folder_records_gives_the_setting_again(command, field):
    (option,) = (each for each in main.commands[command].params if each.name == field)
    if isinstance(option, click.Option):
        value = value_for(option)
        line = command_line(command, COMMANDS[command][1], {field: value})
        found = context_of(command, shlex.split(line)[2:]).params[field]
        assert (list(found) if field in LISTS else found) == value
        with context_of(command, COMMANDS[command][1]):
            assert in_flags(f"`{field}`") in option.opts
            assert in_flags(f"`{field}={value!r}`").split()[0] in option.opts


def test_an_evaluations_command_holds_every_setting():
    options = (each for each in main.commands["evaluate"].params if isinstance(each, click.Option))
    asked = {each.name: value_for(each) for each in options if ("evaluate", each.name) in FIELDS}
    words = shlex.split(experiments.EvaluationSettings([Path("run")], **asked).command())
    found = context_of("evaluate", words[2:]).params
    assert {k: list(found[k]) if k in LISTS else found[k] for k in asked} == asked


def test_words_that_are_no_setting_stay_as_they_are():
    sentence = "Pass `input_range=(0, 1)` and `from_logits=True`, or call `mixcal.evaluate` on `x`."
    with context_of("predict", ["run", "photos"]):
        assert in_flags("Lower `alpha`.") == "Lower `alpha`."
        assert in_flags("Run fit with `alpha=2`.") == "Run fit with --alpha 2."
        assert in_flags(sentence) == (
            "Pass --input-range 0 1 and --outputs logits, or call `mixcal.evaluate` on `x`."
        )
