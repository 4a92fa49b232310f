"""Turns the arguments that the library's sentences name into the program's flags."""

import ast
import re

import click

from keras_mixcal.experiments.provenance import flag_words

_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]+))?`")


def in_flags(text: str) -> str:
    """Return a sentence with `--bins 9` for `num_bins=9`. What is no flag stays as it is."""
    program = click.get_current_context().find_root().command
    assert isinstance(program, click.Group)
    options = (p for command in program.commands.values() for p in command.params)
    flags = {option.name: option.opts[0] for option in options if isinstance(option, click.Option)}

    def spelled(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in flags or value is None:
            return flags.get(name, match[0])
        try:
            return " ".join(flag_words(name, ast.literal_eval(value)))
        except (ValueError, SyntaxError):  # such as `inf`, or a user's own text
            return f"{flags[name]} {re.sub('[(,)]', '', value)}"

    return _ARGUMENT.sub(spelled, text)
