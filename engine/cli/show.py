"""`rewrite show`: a rule and its matcher, or a part of a model as a pattern."""

import difflib
from pathlib import Path

import click

from ..errors import UsageError
from . import options, terminal
from .reading import read_model


@click.command("show")
@click.argument("subject", metavar="RULE | MODEL")
@options.rules
@options.no_python
@click.option("--node", metavar="NAME", help="The node of MODEL to print as a pattern.")
@click.option(
    "--depth",
    type=click.IntRange(1, 50),
    default=2,
    metavar="N",
    help="Levels of nodes to print.  [default: 2]",
)
def command(
    subject: str, rules: tuple[str, ...], allow_python: bool, node: str | None, depth: int
) -> None:
    """Print a rule and its matcher, or a part of a model as a pattern.

    RULE is the name of a shipped rule or of one in -r, or a pack or rule file to show whole.
    """
    if node is not None:
        from ..tools.as_pattern import as_pattern

        terminal.say(as_pattern(read_model(Path(subject)), node, depth))
    elif subject.lower().endswith((".onnx", ".onnxtxt")):
        raise UsageError("say which part of the model to show, with --node NAME")
    else:
        show_rule(subject, rules, allow_python)


def show_rule(name: str, specs: tuple[str, ...], allow_python: bool) -> None:
    from ..loading.packs import pack_names
    from ..loading.rulebook import read
    from ..loading.ruleset import RuleSet

    packs = pack_names()
    whole = not specs and (name in packs or (name.endswith(".rule") and Path(name).exists()))
    known = []
    for spec in [name] if whole else specs or [pack for pack in packs if "/" not in pack]:
        rule_set = RuleSet(book := read(spec, allow_python, check_imports=False))
        infos = rule_set.describe()
        known += [info.name for info in infos]
        aliased = {rule.name for rule in book.rules if name in rule.aliases}
        if found := [info for info in infos if whole or info.name == name or info.name in aliased]:
            for info in found:
                terminal.say(
                    f"# {terminal.plain(info.name)}, in {terminal.plain(info.pack)}", bold=True
                )
                terminal.say(f"{info.text.rstrip()}\n\n{rule_set.matcher_source(info.name)}")
            return
    close = difflib.get_close_matches(name, known)
    hint = f"Did you mean {' or '.join(close)}?" if close else "`rewrite list` names them all."
    raise UsageError(f"no rule is named {name!r}. {hint}")
