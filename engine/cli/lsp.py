"""`rewrite lsp`: the language server."""

import importlib.util

import click

from ..errors import UsageError


@click.command("lsp")
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some editors pass it
def command() -> None:
    """Serve an editor over standard input and output, by the Language Server Protocol."""
    if importlib.util.find_spec("pygls") is None:
        raise UsageError("pygls is not installed. Install it with: pip install 'onnx-rules[lsp]'")
    from ..tools.lsp import server

    server.start_io()
