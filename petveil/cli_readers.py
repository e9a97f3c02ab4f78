"""The `petveil readers` commands."""

import typer

app = typer.Typer(no_args_is_help=True, help="Collect, analyse, simulate and plan reader studies.")
