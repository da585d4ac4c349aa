"""`rewrite find`: grep for graphs."""

import click

from ..errors import plain_error
from ..jobs.batch_plan import find_models, unsearched_links
from . import options
from .terminal import complain, plain, say, say_json, warn


@click.command("find")
@click.argument("pattern")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.as_json
def command(pattern: str, paths: tuple[str, ...], as_json: bool) -> None:
    """Print where a pattern occurs.

    PATTERN may have `when` and `where` clauses. The exit code is 1 if it is nowhere.
    """
    models = find_models(paths)

    from onnx_rules.dsl.loader import check_query
    from onnx_rules.dsl.source import Source

    from .. import storage
    from ..tools.find import find

    query = check_query(Source.of(pattern, "<pattern>"))
    found = failed = False
    for path in models:
        try:
            occurrences = find(storage.load(path).model, query)
        except Exception as error:
            complain(plain(f"{path}: {plain_error(error)}"))
            failed = True
            continue
        for occurrence in occurrences:
            found = True
            if as_json:
                say_json(
                    {"source": str(path), "node": occurrence.node, "bindings": occurrence.bindings}
                )
            else:
                bindings = ", ".join(
                    f"{name} = {text}" for name, text in occurrence.bindings.items()
                )
                say(plain(f"{path}: {occurrence.node}: {bindings}".removesuffix(": ")))
    if notice := unsearched_links(paths):
        warn(plain(f"note: {notice}"))
    if failed or not found:
        click.get_current_context().exit(1)
