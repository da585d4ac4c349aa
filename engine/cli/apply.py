"""`rewrite apply`: rewrite files and folders."""

import click


@click.command("apply")
def command() -> None:
    """Rewrite models."""
