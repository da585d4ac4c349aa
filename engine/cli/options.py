"""Options that several commands share."""

from functools import partial

import click

from ..pipeline.options import Options

rules = click.option(
    "-r",
    "--rules",
    multiple=True,
    metavar="RULES",
    help="A shipped pack, a .rule file or a folder of them. May be repeated.",
)
texts = click.option("-e", "--rule", "texts", multiple=True, metavar="TEXT", help="A rule as text.")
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
time_limit = click.option(
    "--time-limit",
    type=float,
    default=Options.time_limit,
    show_default=True,
    metavar="SECONDS",
    help="How long to search on a back end, for one model.",
)


def _page_name(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and not name.lower().endswith((".html", ".htm")):
        raise click.UsageError("--report writes a web page, so its name must end in .html")
    return name


page = click.option(
    "--report", "page", metavar="FILE.html", callback=_page_name, help="Write a page about the run."
)
