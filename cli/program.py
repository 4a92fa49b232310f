"""The command group."""

import click

from .apply_commands import export, predict, serve
from .data_commands import audit, monitor
from .evaluate_commands import calibrate, evaluate
from .fit_command import fit
from .label_command import label
from .streams import steady_streams
from .study_commands import compare, reproduce


class _Program(click.Group):
    main = steady_streams()(click.Group.main)  # here, to cover the help and the errors too


@click.group(
    cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="keras-mixcal", prog_name="mixcal-cli")
def main() -> None:
    """Train classifiers whose confidence can be trusted.

    \b
    Try it, with no download:
      mixcal-cli fit digits --method mit-a

    Results go to stdout and progress to stderr. The exit status is 0, 2 for bad input, and 1
    otherwise.
    """


COMMANDS = (
    *(fit, calibrate, evaluate, label, audit),
    *(predict, serve, export, monitor, compare, reproduce),
)
for command in COMMANDS:
    main.add_command(command)
