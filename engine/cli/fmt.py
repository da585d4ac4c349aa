"""`rewrite fmt`: rule files in their one layout."""

import os
from pathlib import Path

import click

from ..errors import UsageError
from . import terminal


@click.command("fmt")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path))
@click.option("--check", is_flag=True, help="Change nothing; exit 1 if a file would change.")
@click.pass_context
def command(context: click.Context, paths: tuple[Path, ...], check: bool) -> None:
    """Lay out rule files in the standard way.

    PATH is a .rule file or a folder of them; the default is the current folder.
    """
    changed = failed = 0
    files = dict.fromkeys(file for path in paths or [Path()] for file in _rule_files(path))
    for file in files:
        try:
            if _format(file, write=not check):
                changed += 1
                terminal.say(f"{'would format' if check else 'formatted'} {terminal.plain(file)}")
        except UsageError as error:
            failed += 1
            terminal.complain(str(error))
    terminal.say(f"{len(files) - changed - failed} of {len(files)} already formatted")
    context.exit(2 if failed else 1 if check and changed else 0)


def _rule_files(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(f"{path}: there is no such file or folder")
    if not path.is_dir():
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(folder, name) for name in names if name.endswith(".rule")]
    if not found:
        raise UsageError(f"{path}: there is no .rule file in this folder")
    return sorted(found)


def _format(file: Path, write: bool) -> bool:
    """Whether the file's layout is another than the standard one."""
    from onnx_rules.dsl.formatter import format_source
    from onnx_rules.dsl.source import Source, read_text

    before = read_text(file)
    after = format_source(Source.of(before, str(file), file))
    if "\r\n" in before:
        after = after.replace("\n", "\r\n")
    if write and after != before:
        from ..storage import atomic

        try:
            atomic.write([after.encode()], file.resolve())
        except OSError as error:
            raise UsageError(f"{file}: cannot be written: {error.strerror}") from error
    return after != before
