"""The `margent` command."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False)


@app.callback()
def main() -> None:
    """Fast, exact support vector machines."""


@app.command()
def fit(data: Path, target: Annotated[str, typer.Option(help="The column to predict.")]) -> None:
    """Scale a table, fit a classifier, and score it on held-out rows."""
    from margent.workflows.fit import fit_table

    try:
        model, accuracy = fit_table(data, target)
    except (OSError, ValueError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    typer.echo(f"Held-out accuracy: {accuracy:.1%}\n{model.certificate_}")
