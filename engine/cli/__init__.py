"""The `rewrite` command. Nothing here imports onnx before a command needs it."""

import importlib
import io
import sys
from typing import Any

import click

from ..errors import plain_error
from . import exits, process, terminal

# Each module holds a click command named `command`, and imports onnx only inside it.
COMMANDS = (
    "apply",
    "check",
    "compare",
    "diagnose",
    "explain",
    "find",
    "show",
    "list",
    "fmt",
    "lsp",
)
_DEFAULT = "apply"
_HANDLED_BY_CLICK = (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError)


class _Commands(click.Group):
    """Loads commands on demand, defaults to `apply`, and turns errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*COMMANDS, *ctx.help_option_names, "--version"):
            args = [_DEFAULT, *args]
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        _load(_DEFAULT).format_options(ctx, formatter)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except _HANDLED_BY_CLICK:
            raise
        except Exception as error:
            failure = plain_error(error)
            terminal.complain(str(failure))
            ctx.exit(exits.exit_code(failure, ctx))
        except KeyboardInterrupt:
            terminal.complain("interrupted")
            ctx.exit(exits.INTERRUPTED)


def _load(name: str) -> click.Command:
    module = "list_rules" if name == "list" else name  # which would hide the built-in here
    command: click.Command = importlib.import_module(f".{module}", __name__).command
    return command


@click.group(
    "rewrite",
    cls=_Commands,
    options_metavar="",
    subcommand_metavar="PATH... -o OUT [OPTIONS] | COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="onnx-rules")
def cli() -> None:
    """Rewrite ONNX models by rules. Without a command, `apply` runs."""


def main() -> None:
    process.tune()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli()
