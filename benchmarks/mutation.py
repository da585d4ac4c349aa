"""Breaks rules on purpose, and counts how many of the faults `rewrite check` catches.

    python benchmarks/mutation.py [RULES...] [--per-rule N] [--limit N] [--skip N] [--fates FILE]
        [--prove]

A mutant has one operator swapped, one number or axis changed, or one condition dropped. A survivor
that is still right is set aside, by `why_equivalent` or by equivalent_mutants.toml. The others are
listed. One that `agreed` made another graph than the rule, with the same results. One that was
`idle` made the rule's own in every case. With `--prove` they go to the solver too, and the exit
status is 1 if it proves one.
"""

import argparse
import dataclasses
import json
import sys
import tomllib
from collections import Counter
from functools import cache, partial
from hashlib import sha256
from itertools import chain, islice, zip_longest
from pathlib import Path

import onnx_rules
from onnx_rules.backends.runtime import in_this_process
from onnx_rules.checking.checker import NoProof, families, searched
from onnx_rules.checking.hints import written_out
from onnx_rules.checking.plan import Plan
from onnx_rules.checking.trial import Trial
from onnx_rules.cli.process import usable_cores
from onnx_rules.cli.workers import Workers
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.signatures import signature
from onnx_rules.dsl.terms import conjuncts
from onnx_rules.loading.packs import pack_names
from onnx_rules.loading.ruleset import book_of
from onnx_rules.rewriting.build.evaluator import value_of

PAIRS = """+:- *:/ Add:Sub Mul:Div Max:Min And:Or Exp:Sigmoid Log:Sqrt Tanh:Erf Floor:Ceil Abs:Relu
    Sin:Cos Less:LessOrEqual Greater:GreaterOrEqual ReduceSum:ReduceMean ReduceMax:ReduceMin
    ArgMax:ArgMin Softmax:LogSoftmax Neg:Reciprocal"""
SWAPS = dict(pair.split(":") for pair in PAIRS.split())
SWAPS |= {new: old for old, new in SWAPS.items()}
# A guard of only these says when a rewrite pays, so the rule is right without it.
THRIFT = {"const", "used_once", "unshared"}
CLOSED = {"==", "!=", "not", "present"}  # of literals, these say the same at every match
LABELS = Path(__file__).with_name("equivalent_mutants.toml")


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


def with_term(rule, old, new):
    return dataclasses.replace(rule, replacement=substituted(rule.replacement, old, new, {}))


def mutants_of(rule):
    """Yield (kind, the changed term, how, what makes the mutant) for one member of a family."""
    for term in t.walk(rule.replacement):
        for kind, how, changed in changes(term):
            yield kind, term, how, partial(with_term, rule, term, changed)
    for kind, field in (("guard", "guards"), ("assumption", "assumptions")):
        parts = conjuncts(*getattr(rule, field))
        for part in parts:
            if not (isinstance(part, t.Apply) and part.function in THRIFT):
                others = tuple(other for other in parts if other is not part)
                fields = {field: others}
                if kind == "assumption":
                    fields["wordings"] = tuple(other.span.brief for other in others)
                yield kind, part, "dropped", partial(dataclasses.replace, rule, **fields)


@dataclasses.dataclass
class Mutant:
    name: str  # without a line number, so that it outlasts edits elsewhere
    kind: str
    term: t.Term
    members: dict  # each member of the family that has the term, and what makes its mutant

    @property
    def rule_name(self):
        return next(iter(self.members)).name


def shuffled(names):
    return sorted(names, key=lambda name: sha256(name.encode()).digest())


@cache
def rules_in(specs):
    """Each family by its name, since a target may include another pack's rules."""
    return {family[0].name: family for spec in specs for family in families(book_of(spec).rules)}


def mutants(family):
    """All mutants of a rule, by name."""
    by_place, counts = {}, Counter()
    for rule in family:
        for kind, term, how, changed in mutants_of(rule):
            name = f"{family[0].name}: `{term.span.brief[:60]}` {how}"
            place = term.span.source.path.name, term.span.start, name
            by_place.setdefault(place, Mutant(name, kind, term, {})).members[rule] = changed
    for _, mutant in sorted(by_place.items()):
        counts[name := mutant.name] += 1
        mutant.name += f" ({counts[name]})" if counts[name] > 1 else ""
    return {mutant.name: mutant for mutant in by_place.values()}


def sample(specs, per_rule):
    """One mutant of each rule, then a second, and so on. Both come in the order of their hashes."""
    rules = rules_in(specs)
    each = [mutants(rules[name]) for name in shuffled(rules)]
    ordered = [[found[name] for name in shuffled(found)[:per_rule]] for found in each]
    return filter(None, chain.from_iterable(zip_longest(*ordered)))


def reached(term):
    """The places in a written-out term, but for branches that no match can take."""
    seen, stack = set(), [term]
    while stack:
        if (term := stack.pop()) in seen:
            continue
        seen.add(term)
        if isinstance(term, t.Choice) and all(map(is_closed, t.walk(term.condition))):
            stack += [term.condition, term.then if value_of(term.condition) else term.otherwise]
        else:
            stack += t.children(term)
    return {term.span for term in seen}


def is_closed(term):
    return isinstance(term, t.Literal) or getattr(term, "function", "") in CLOSED


def why_equivalent(mutant):
    """What can be told from the rule's text alone."""
    if mutant.kind == "guard":
        parts = list(t.walk(written_out(mutant.term)))
        called = {x.function for x in parts if isinstance(x, t.Apply)}
        plain = all(isinstance(x, t.Apply | t.Logic | t.ListOf | t.Variable) for x in parts)
        if plain and called & THRIFT and called <= {*THRIFT, "not", "present"}:
            return "it asks only whether the rewrite pays"
    elif mutant.kind != "assumption":
        replacements = (written_out(rule.replacement) for rule in mutant.members)
        if not any(mutant.term.span in reached(replacement) for replacement in replacements):
            return "it is in a branch of a `def` that the rule's own arguments rule out"
    return None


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


def solver_fate(searches):
    from onnx_rules.proving.prover import prove  # it needs the extra `prove`

    try:
        prove(searches)
    except NoProof as failure:
        return "refuted" if failure.outcome else None
    return "proved"


@in_this_process()
def fate_of(specs, rule_name, name, proves):
    members, searches = mutants(rules_in(specs)[rule_name])[name].members, {}
    try:
        for rule, make in members.items():
            searches[rule] = searched(make(), len(members))
            if found := searches[rule].refuted:
                return "error" if found.fault.is_error else "refuted"
    except onnx_rules.RewriteError:
        return "unchecked"
    if any(search.unusable_example or not search.passed for search in searches.values()):
        return "unchecked"
    if proves and (fate := solver_fate(list(searches.values()))):
        return fate
    return "agreed" if any(took_effect(*pair) for pair in searches.items()) else "idle"


def print_table(rows):
    """`rows` have each mutant's kind and standing."""
    standings = ("refuted", "by criterion", "by list", "missed")
    print(
        "\n| Mutation | Mutants | Refuted | Set aside by criterion | Set aside by list | Missed "
        "| Share of all | Share of the rest |"
    )
    print("|---" * 8 + "|")
    for kind in ("operator", "constant", "axis", "condition", "all"):
        counts = Counter(standing for own, standing in rows if kind in (own, "all"))
        if total := counts.total():
            refuted, rest = counts["refuted"], counts["refuted"] + counts["missed"]
            shares = f"{refuted / total:.1%}", f"{refuted / rest:.1%}" if rest else "-"
            cells = kind, total, *(counts[standing] for standing in standings), *shares
            print(f"| {' | '.join(map(str, cells))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rules", nargs="*", help="packs or paths; all shipped rules by default")
    parser.add_argument("--per-rule", type=int, default=1, help="mutants of each rule")
    parser.add_argument("--limit", type=int, help="mutants in all")
    parser.add_argument("--skip", type=int, default=0, help="mutants to pass over first")
    parser.add_argument("-j", type=int, default=usable_cores(), help="processes")
    parser.add_argument("--prove", action="store_true", help="also try to prove each survivor")
    parser.add_argument(
        "--fates", type=Path, help="keep the results here, and run only what was missed or is new"
    )
    options = parser.parse_args()
    specs = tuple(options.rules or (name for name in pack_names() if "/" not in name))
    fates = (
        json.loads(options.fates.read_text()) if options.fates and options.fates.exists() else {}
    )
    listed = {name for names in tomllib.loads(LABELS.read_text()).values() for name in names}
    rows = []

    def standing(mutant):
        if fates.get(mutant.name) in ("refuted", None):
            return fates.get(mutant.name, "missed")
        return (
            "by criterion"
            if why_equivalent(mutant)
            else "by list"
            if mutant.name in listed
            else "missed"
        )

    with Workers(options.j) as workers:
        end = options.limit and options.skip + options.limit
        todo = list(islice(sample(specs, options.per_rule), options.skip, end))
        futures = [
            standing(mutant) == "missed"
            and workers.submit(fate_of, specs, mutant.rule_name, mutant.name, options.prove)
            for mutant in todo
        ]
        for mutant, future in zip(todo, futures, strict=True):
            if future:
                fates[mutant.name] = "crashed" if future.exception() else future.result()
                if options.fates:
                    options.fates.write_text(json.dumps(fates, indent=0))
            kind = "condition" if mutant.kind in ("guard", "assumption") else mutant.kind
            rows.append((kind, standing(mutant)))
            place = f"{mutant.term.span.source.path.name}:{mutant.term.span.line}"
            if standing(mutant) == "missed":
                print(f"{fates[mutant.name]:<9} {mutant.name}, at {place}", flush=True)
            elif standing(mutant) == "refuted" and mutant.name in listed:
                print(f"refuted though listed as equivalent: {mutant.name}", flush=True)
    print_table(rows)
    sys.exit(any(standing(x) == "missed" and fates[x.name] == "proved" for x in todo))


if __name__ == "__main__":
    main()
