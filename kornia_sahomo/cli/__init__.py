"""The `sahomo` command. Heavy imports wait inside the commands, so help and errors are quick."""

import sys

import typer

from kornia_sahomo.cli.align import align, demo
from kornia_sahomo.cli.locate import locate
from kornia_sahomo.cli.rasters import coregister, stack
from kornia_sahomo.cli.training import calibrate, evaluate, train
from kornia_sahomo.errors import InputError

app = typer.Typer(
    help="Homographies between images that differ in scale and sensor. "
    "Exit status: 0 done, 1 no trustworthy answer, 2 bad input.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (align, locate, coregister, stack, demo, train, calibrate, evaluate):
    app.command()(command)


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        print(f"sahomo: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("sahomo: the images do not fit in this machine's memory", file=sys.stderr)
        sys.exit(2)
