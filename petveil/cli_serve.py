"""The commands that run petveil as a service."""

import typer

app = typer.Typer()
