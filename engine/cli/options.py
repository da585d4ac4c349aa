"""Options that several commands share."""

import os
from functools import partial
from pathlib import Path

import click

from ..errors import UsageError
from ..pipeline.options import Options
from .names import add_pair

rules = click.option(
    "-r",
    "--rules",
    multiple=True,
    metavar="RULES",
    help="A shipped pack, a .rule file or a folder of them. May be repeated.",
)
texts = click.option("-e", "--rule", "texts", multiple=True, metavar="TEXT", help="A rule as text.")
then = click.option(
    "--then", multiple=True, metavar="RULES", help="A later phase: a pack, a file or rule text."
)
inside = click.option(
    "--inside", multiple=True, metavar="GLOB", help="Change only these modules or nodes."
)
outside = click.option(
    "--outside", multiple=True, metavar="GLOB", help="Leave these modules or nodes alone."
)
only = click.option("--only", multiple=True, metavar="NAME", help="Take only this rule.")
no_python = click.option(
    "--no-python",
    "allow_python",
    is_flag=True,
    callback=lambda context, parameter, given: not given,
    help="Refuse rule files that import Python code.",
)
jobs = partial(click.option, "-j", "--jobs", type=click.IntRange(min=1), metavar="N")
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object a line and nothing else."
)
provider = click.option(
    "--provider", default="cpu", metavar="NAME", help="The onnxruntime provider.  [default: cpu]"
)
inputs = click.option("--inputs", metavar="FILE.npz", help="The inputs to run the model on.")
tolerance = click.option(
    "--tolerance",
    type=float,
    metavar="T",
    help="Judge the outputs alone: each may differ by T times its scale.",
)
runner_python = click.option(
    "--runner-python", metavar="PATH", help="Run the back end in this interpreter."
)
no_fallback = click.option(
    "--no-fallback", is_flag=True, help="Count a node that falls back to the CPU as a fault."
)
time_limit = click.option(
    "--time-limit",
    type=float,
    default=Options.time_limit,
    show_default=True,
    metavar="SECONDS",
    help="How long to search on a back end, for one model.",
)


def assignments(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...], like: str
) -> tuple[tuple[str, str], ...]:
    """Reads `NAME=VALUE` at its first equals sign. `like` shows the form in an error."""
    pairs: dict[str, str] = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        add_pair(pairs, name, value, text, like)
    return tuple(pairs.items())


target_options = click.option(
    "--target-option",
    "target_options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=partial(assignments, like="`chip=rk3576`"),
    help="Pass this to the back end's runner.",
)


def _obstacle(folder: Path) -> str | None:
    """Why no file can be made in a folder that may not exist yet. This writes nothing."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not os.path.isdir(nearest):
        return f"{nearest} is not a folder"
    if not os.access(nearest, os.W_OK | os.X_OK):
        return f"the folder {nearest} is not writable"
    return None


def _save_folder(context: click.Context, param: click.Parameter, name: str | None) -> Path | None:
    if name is None:
        return None
    if cause := _obstacle(Path(name)):
        raise UsageError(f"{name}: nothing can be saved there: {cause}")
    return Path(name)


def _page_name(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    if not name.lower().endswith((".html", ".htm")):
        raise click.UsageError("--report writes a web page, so its name must end in .html")
    if cause := "it is a folder" if os.path.isdir(name) else _obstacle(Path(name).parent):
        raise UsageError(f"{name}: the report cannot be written: {cause}")
    return name


save = partial(click.option, "--save", "folder", metavar="DIR", callback=_save_folder)
emit = click.option(
    "--emit",
    metavar="DIR",
    callback=lambda *given: _save_folder(*given) and given[-1],
    help="Also write the files that the back end loads.",
)
page = click.option(
    "--report", "page", metavar="FILE.html", callback=_page_name, help="Write a page about the run."
)
