"""Breaks rules on purpose, and counts how many of the faults `rewrite check` catches.

    python benchmarks/mutation.py [RULES...] [--per-rule N] [-j N]

A mutant has one operator swapped, one number or axis changed, or one condition dropped. Some
mutants are still right, so the survivors are listed to be read. One that `agreed` made another
graph than the rule, with the same results. One that was `idle` made the rule's own in every case.
"""

import argparse
import dataclasses
import random
from collections import Counter
from functools import cache

import onnx_rules
from onnx_rules.checking.rules.checker import families, searched
from onnx_rules.checking.rules.plan import Plan
from onnx_rules.checking.rules.trial import Trial
from onnx_rules.cli.process import usable_cores
from onnx_rules.cli.workers import Workers
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.signatures import signature
from onnx_rules.dsl.terms import conjuncts
from onnx_rules.jobs.packs import pack_names
from onnx_rules.jobs.ruleset import book_of

PAIRS = """+:- *:/ Add:Sub Mul:Div Max:Min And:Or Exp:Sigmoid Log:Sqrt Tanh:Erf Floor:Ceil Abs:Relu
    Sin:Cos Less:LessOrEqual Greater:GreaterOrEqual ReduceSum:ReduceMean ReduceMax:ReduceMin
    ArgMax:ArgMin Softmax:LogSoftmax Neg:Reciprocal"""
SWAPS = dict(pair.split(":") for pair in PAIRS.split())
SWAPS |= {new: old for old, new in SWAPS.items()}
# A guard of only these says when a rewrite pays, so the rule is right without it.
THRIFT = {"const", "used_once", "unshared"}
FATES = ("refuted", "unchecked", "crashed", "agreed", "idle")


def changes(term):
    """Yield (kind, description, changed term) for one part of a replacement."""
    match term:
        case t.Build():
            other = None if term.signature.domain else SWAPS.get(term.signature.name)
            if other and (swapped := signature("", other)).attributes.keys() >= attributes_of(term):
                ports = zip(term.signature.inputs, swapped.inputs, strict=True)
                names = {old.name: new.name for old, new in ports}
                given = tuple((names.get(name, name), value) for name, value in term.arguments)
                changed = dataclasses.replace(term, signature=swapped, arguments=given)
                yield "operator", f"to {other}", changed
            for name, value in term.arguments:
                if name in ("axis", "axes"):
                    index = -1 if value.span.text.strip("[]") == "0" else 0
                    axis = t.Literal(value.span, t.Kind.NUMBER, index)
                    new = axis if name == "axis" else t.ListOf(value.span, t.Kind.LIST, (axis,))
                    given = tuple((n, new if n == name else v) for n, v in term.arguments)
                    yield "axis", f"{name} to {index}", dataclasses.replace(term, arguments=given)
        case t.Apply() if term.function in SWAPS:
            other = SWAPS[term.function]
            yield "operator", f"to {other}", dataclasses.replace(term, function=other)
        case t.Literal() if type(term.value) in (int, float) and abs(term.value) < 1e9:
            value = term.value + 1 if type(term.value) is int else term.value * 1.1 or 0.1
            yield "constant", f"to {value:g}", dataclasses.replace(term, value=value)


def attributes_of(build):
    return {name for name, _ in build.arguments} & build.signature.attributes.keys()


def substituted(part, old, new, done):
    """A copy with one term replaced. What was shared stays shared."""
    if part is old:
        return new
    if isinstance(part, tuple):
        return tuple(substituted(item, old, new, done) for item in part)
    if not isinstance(part, t.Term | t.Loop):
        return part
    if id(part) not in done:
        fields = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
        done[id(part)] = type(part)(
            **{k: substituted(v, old, new, done) for k, v in fields.items()}
        )
    return done[id(part)]


def place(span):
    return f"{span.source.path.name}:{span.line} `{span.brief[:60]}`"


def mutants_of(rule):
    """Yield (kind, description, mutant) for one member of a family."""
    for term in t.walk(rule.replacement):
        for kind, text, changed in changes(term):
            replacement = substituted(rule.replacement, term, changed, {})
            mutant = dataclasses.replace(rule, replacement=replacement)
            yield kind, f"{place(term.span)} {text}", mutant
    for kind, field in (("guard", "guards"), ("assumption", "assumptions")):
        parts = conjuncts(*getattr(rule, field))
        for part in parts:
            if not (isinstance(part, t.Apply) and part.function in THRIFT):
                others = tuple(other for other in parts if other is not part)
                yield (
                    kind,
                    f"{place(part.span)} dropped",
                    dataclasses.replace(rule, **{field: others}),
                )


@cache
def mutants(specs, per_rule):
    """For each rule, a seeded sample of (kind, description, each changed member and its mutant)."""
    found = []
    for family in families(rule for spec in specs for rule in book_of(spec).rules):
        changed = {}
        for rule in family:
            for kind, text, mutant in mutants_of(rule):
                changed.setdefault((kind, text), {})[rule] = mutant
        keys = random.Random(family[0].name).sample(sorted(changed), min(per_rule, len(changed)))
        found += [(*key, changed[key]) for key in keys]
    return found


def graph_of(model):
    plan = Plan(model)
    constants = {name: (array.shape, str(array.tolist())) for name, array in plan.constants.items()}
    return [(step.key, step.inputs, step.outputs) for step in plan.steps], constants


def took_effect(rule, search):
    """Whether the mutant made another graph than the rule does, in some case that was compared."""
    trial = Trial(rule)
    for outcome in search.passed:
        trial.program(outcome.moved_to).run(model := outcome.case.model(False))
        if graph_of(model) != graph_of(outcome.rewritten):
            return True
    return False


def fate_of(specs, per_rule, index):
    members, searches = mutants(specs, per_rule)[index][2], {}
    try:
        for rule, mutant in members.items():
            searches[rule] = searched(mutant, len(members))
            if searches[rule].refuted:
                return "refuted"
    except onnx_rules.RewriteError:
        return "unchecked"
    if any(search.unmade or not search.passed for search in searches.values()):
        return "unchecked"
    return "agreed" if any(took_effect(*pair) for pair in searches.items()) else "idle"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rules", nargs="*", help="packs or paths; all shipped rules by default")
    parser.add_argument("--per-rule", type=int, default=2, help="mutants of each rule")
    parser.add_argument("-j", type=int, default=usable_cores(), help="processes")
    options = parser.parse_args()
    specs = tuple(options.rules or (name for name in pack_names() if "/" not in name))
    counts = Counter()
    with Workers(options.j) as workers:
        todo = mutants(specs, options.per_rule)
        futures = [workers.submit(fate_of, specs, options.per_rule, i) for i in range(len(todo))]
        for (kind, text, members), future in zip(todo, futures, strict=True):
            fate = "crashed" if future.exception() else future.result()
            counts.update([(kind, fate), ("all", fate)])
            if fate != "refuted":
                print(f"{fate:<9} {next(iter(members)).name}: {text}", flush=True)
    print(f"\n| Mutation | Mutants | {' | '.join(map(str.title, FATES))} | Share refuted |")
    print("|---" * (len(FATES) + 3) + "|")
    for kind in ("operator", "constant", "axis", "guard", "assumption", "all"):
        row = [counts[kind, fate] for fate in FATES]
        if total := sum(row):
            print(f"| {kind} | {total} | {' | '.join(map(str, row))} | {row[0] / total:.0%} |")


if __name__ == "__main__":
    main()
