"""`rewrite apply`: rewrite files and folders."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..jobs.batch_plan import (
    Task,
    check_page,
    check_spared,
    plan,
    plan_others,
    unsearched_links,
    with_emit_folders,
)
from ..pipeline.options import Options
from . import display, exits, options, terminal
from .names import add_pair, assignment_in, known_in, names_in, pairs_in
from .pages import write_page
from .process import usable_cores

if TYPE_CHECKING:
    from ..jobs.batch import FileResult
    from ..pipeline.pipeline import Pipeline

_Shape = tuple[str, tuple[int | str, ...]]


def _names(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(name for text in given for name in names_in(text, known_in(text, ctx)))
    if "" in names:
        raise click.BadParameter("a name is empty")
    return names


def _shapes(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> tuple[_Shape, ...]:
    shapes: dict[str, tuple[int | str, ...]] = {}
    for text in given:
        name, listed = assignment_in(text, known_in(text, ctx))
        dims = [dim.strip() for dim in listed.split(",")] if listed else []
        if not name or not all(re.fullmatch(r"[0-9]{1,18}|[^\W\d][\w.]*", dim) for dim in dims):
            raise click.BadParameter(f"{text!r} is not like `pixels=batch,3,224,224`")
        if name in shapes:
            raise click.BadParameter(f"{name!r} is given twice")
        shapes[name] = tuple(int(dim) if dim.isdecimal() else dim for dim in dims)
    return tuple(shapes.items())


def _ranges(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> tuple[tuple[str, tuple[float, float]], ...]:
    ranges: dict[str, tuple[float, float]] = {}
    for text in given:
        name, ends = assignment_in(text, known_in(text, ctx))
        try:
            low, high = ends.split(":")
            parsed = _end(low, -math.inf), _end(high, math.inf)
        except ValueError:
            name = ""
        if not name:
            raise click.BadParameter(f"{text!r} is not like `position_ids=0:4095`")
        if name in ranges:
            raise click.BadParameter(f"{name!r} is given twice")
        ranges[name] = parsed
    return tuple(ranges.items())


def _end(text: str, if_open: float) -> float:
    """A whole number stays an int, since a float would lose its last digits."""
    if not text.strip():
        return if_open
    return int(text) if re.fullmatch(r"\s*[-+]?\d+\s*", text) else float(text)


def _values(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> tuple[tuple[str, Any], ...]:
    values: dict[str, Any] = {}
    for text in given:
        name, written = assignment_in(text, known_in(text, ctx))
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice")
        try:
            values[name] = _value(written.strip())
        except (OSError, ValueError, EOFError) as error:
            like = "it is not like `sr=16000`, `flag=true`, `scales=[0.5,1]` or `mask=mask.npy`"
            cause = like if isinstance(error, json.JSONDecodeError) else error
            raise click.BadParameter(f"{text!r}: {cause}") from None
    return tuple(values.items())


def _value(text: str) -> Any:
    if text.lower().endswith(".npy"):
        import numpy as np

        return np.load(text, allow_pickle=False)
    is_bare_list = "," in text and not text.startswith(("[", '"'))
    spelled = text if '"' in text else text.lower()  # as Python prints True
    return json.loads(f"[{spelled}]" if is_bare_list else spelled)


def _pairs(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> tuple[tuple[str, str], ...]:
    pairs: dict[str, str] = {}
    for text in given:
        for name, new in pairs_in(text, known_in(text, ctx)):
            add_pair(pairs, name, new, text, like=str(param.metavar))
    return tuple(pairs.items())


_tensors = partial(click.option, multiple=True, metavar="NAME,...", callback=_names)
_by_name = partial(click.option, multiple=True, callback=_pairs)


@click.command("apply")
# The paths are read first, as the options that name tensors look into the models.
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, is_eager=True)
@click.option("-o", "--output", metavar="OUT", help="The file or folder to write.")
@options.rules
@options.texts
@options.then
@options.inside
@options.outside
@options.only
@click.option("--skip", multiple=True, metavar="NAME", help="Leave this rule out.")
@click.option("--keep-functions", is_flag=True, help="Keep onnxscript functions as functions.")
@options.no_python
@click.option(
    "--without", multiple=True, metavar="OP,...", callback=_names, help="Remove these operators."
)
@click.option("--target", metavar="NAME_OR_FILE", help="Make it run on this back end.")
@options.target_options
@options.runner_python
@options.no_fallback
@click.option("--tune", is_flag=True, help="Time recipes on the back end, and keep the fastest.")
@options.emit
@click.option("--opset", type=int, metavar="N", help="Convert to this opset.")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="INPUT=DIM,...",
    callback=_shapes,
    help="Set an input's shape.",
)
@click.option(
    "--range",
    "ranges",
    multiple=True,
    metavar="INPUT=LOW:HIGH",
    callback=_ranges,
    help="Declare where an input's values lie.",
)
@click.option(
    "--constant",
    "constants",
    multiple=True,
    metavar="NAME=keep|EXPR",
    callback=partial(options.assignments, like="`scale=keep` or `size=[w, h]`"),
    help="Keep a constant, or compute it from the new sizes.",
)
@click.option(
    "--freeze",
    multiple=True,
    metavar="INPUT=VALUE",
    callback=_values,
    help="Make an input a constant.",
)
@click.option("--freeze-weights", is_flag=True, help="Take initializers off the list of inputs.")
@_tensors("--start-at", help="Make these tensors the inputs.")
@_tensors("--end-at", help="Make these tensors the outputs.")
@_tensors("--expose", help="Add these tensors to the outputs.")
@click.option("--input", multiple=True, metavar="'NAME: TYPE[DIM, ...]'", help="Add an input.")
@click.option("--prepend", multiple=True, metavar="'INPUT = EXPR'", help="Compute an old input.")
@click.option("--append", multiple=True, metavar="'NAME = EXPR'", help="Compute a new output.")
@_by_name("--retype", metavar="NAME=TYPE", help="Change an input's or output's element type.")
@_by_name("--rename", metavar="OLD=NEW", help="Rename an input or an output.")
@click.option("--float16", is_flag=True, help="Convert to float16 where the outputs bear it.")
@click.option("--int32", is_flag=True, help="Narrow int64 to int32 where the values fit.")
@click.option("--allow-partial", is_flag=True, help="Write a model that misses its goal.")
@click.option("--verify", is_flag=True, help="Compare with the original before writing.")
@options.provider
@options.inputs
@options.tolerance
@options.time_limit
@click.option("--copy-others", is_flag=True, help="Take a folder's other files along.")
@click.option("--in-place", is_flag=True, help="Replace the input files.")
@click.option("--dry-run", is_flag=True, help="Write nothing.")
@options.jobs(help="Models at a time.  [default: the usable cores]")
@options.as_json
@options.page
def command(
    paths: tuple[str, ...],
    output: str | None,
    copy_others: bool,
    in_place: bool,
    dry_run: bool,
    jobs: int | None,
    as_json: bool,
    page: str | None,
    **settings: Any,
) -> None:
    """Rewrite model files and folders of them.

    With no rules and no goal, `simplify` runs.
    """
    resolved = Options(**settings)
    if resolved.has_idle_options:
        mend = "--target takes the first two as well, and --float16 all three"
        raise click.UsageError(f"--tolerance, --inputs and --provider need --verify; {mend}")
    tasks = plan(paths, output, in_place, dry_run, copy_others)
    tasks = with_emit_folders(tasks, paths, resolved.emit)
    rest = plan_others(paths, output, tasks, copy_others)
    if page is not None:
        check_page(Path(page), tasks)

    from ..jobs.batch import readable_models, settle_others
    from ..pipeline.pipeline import Pipeline

    pipeline = Pipeline(resolved)
    check_spared(pipeline.called_files, [*tasks, *(rest if copy_others else ())])
    pipeline.check_unwanted(readable_models(tasks))
    for warning in pipeline.warnings:
        terminal.warn(warning)
    results = []
    exits.begin_writing()
    with (
        display.progress(len(tasks), as_json) as show,
        closing(_run(pipeline, resolved, tasks, jobs or usable_cores())) as running,
    ):
        for result in running:
            results.append(result)
            show(result)
    if len(results) > 1 and not as_json:
        display.show_total(results)
    notice, failures = settle_others(rest, tasks, copy_others)
    for note in filter(None, [unsearched_links(paths, output, copy_others), notice]):
        terminal.warn(terminal.plain(f"note: {note}"))
    for failure in failures:
        display.show(failure, as_json)
    if page is not None:
        from ..tools.html_report import html_report

        write_page(html_report(results), Path(page))
    if failures or not all(result.ok for result in results):
        click.get_current_context().exit(1)


def _run(
    pipeline: Pipeline, resolved: Options, tasks: list[Task], jobs: int
) -> Generator[FileResult]:
    from ..jobs.batch import rewrite_file, run_on

    if len(tasks) == 1:
        yield rewrite_file(pipeline, tasks[0])
        return
    from .workers import Workers

    with Workers(jobs) as workers:
        for _, result in run_on(workers, resolved, tasks):
            yield result
