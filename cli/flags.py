"""Turns the arguments that the library's sentences name into the program's flags."""

import ast
import re

import click

from keras_mixcal.experiments.provenance import flag_words

_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]+))?`")


def in_flags(text: str) -> str:
    """Return a sentence with `--bins 9` for `num_bins=9`.

    Only the flags of the running command count, and those of any command that the sentence names.
    """
    context = click.get_current_context()
    program = context.find_root().command
    assert isinstance(program, click.Group)
    commands = [context.command, *(each for name, each in program.commands.items() if name in text)]
    options = (option for command in commands for option in command.params)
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
