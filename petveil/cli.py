"""The commands. Each imports its work when called, so that --help stays quick."""

import sys

import typer

from petveil import cli_readers
from petveil.errors import PetveilError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(cli_readers.app, name="readers")


def main() -> None:
    try:
        app()
    except PetveilError as error:
        print(f"petveil: {error}", file=sys.stderr)
        sys.exit(2)
