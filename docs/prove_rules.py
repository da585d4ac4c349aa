"""Keeps proved_rules.json, from which the catalogue marks the rules that are proved.

    python docs/prove_rules.py [PACKS...]    proves the rules that are new or have changed
    python docs/prove_rules.py --all         proves all again, as after a change to the prover
    python docs/prove_rules.py --check       fails if a mark is false, and writes nothing

The record has a fingerprint of each rule, in which comments, layout and examples play no part.
"""

import argparse
import dataclasses
import json
import sys
import zlib
from functools import cache
from hashlib import sha256
from pathlib import Path

from onnx_rules.backends.runtime import in_this_process
from onnx_rules.checking.checker import check, families
from onnx_rules.cli.process import usable_cores
from onnx_rules.cli.workers import Workers
from onnx_rules.dsl import patterns as p
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.signatures import PythonFunction, Signature
from onnx_rules.loading.packs import pack_names
from onnx_rules.loading.ruleset import book_of

RECORD = Path(__file__).with_name("proved_rules.json")
SHARES = (0.1, 0.5)  # of the usual search for cases; the second if the first misses a branch
SAMPLED = 20  # --check also proves one in so many of the marked rules that have not changed
STRENGTHS = {"all": 1, "bounded": 0, "exact": 1, "real": 0}


@cache
def shipped():
    """Each rule's members, by its name, with the pack that its file is in."""
    packs = [name for name in pack_names() if "/" not in name]
    found = (family for pack in packs for family in families(book_of(pack).rules))
    return {family[0].name: (family[0].span.source.folder.name, family) for family in found}


def read():
    return json.loads(RECORD.read_text(encoding="utf-8"))


def write(record):
    lines = (f"{json.dumps(name)}: {json.dumps(record[name])}" for name in sorted(record))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def fingerprint(family):
    known = {}

    def text(part):
        if isinstance(part, Signature):
            return f"{part.domain}.{part.name}@{part.version}"
        if isinstance(part, PythonFunction):
            return part.name
        if isinstance(part, tuple | list | frozenset):
            return str((sorted if isinstance(part, frozenset) else list)(map(text, part)))
        if not isinstance(part, t.Term | t.Loop | p.Pattern):
            return repr(part)
        if id(part) not in known:
            names = [x.name for x in dataclasses.fields(part) if x.name != "span"]
            whole = type(part).__name__ + text([getattr(part, name) for name in names])
            known[id(part)] = sha256(whole.encode()).hexdigest()
        return known[id(part)]

    parts = [(x.roots, x.replacement, x.guards, x.assumptions, x.tolerance) for x in family]
    return sha256(text(parts).encode()).hexdigest()[:12]


@in_this_process()
def attempt(name):
    """The shapes and the arithmetic of the rule's proof; or None, and why there is none."""
    from onnx_rules.checking.checker import NoProof
    from onnx_rules.proving import prover

    family, failures = shipped()[name][1], []

    def prove(searches):
        try:
            return prover.prove(searches)
        except NoProof as failure:
            failures.append(failure)
            raise

    if reason := prover.obstacle(family):
        return None, reason, False
    for share in SHARES:
        verdict = check(family, share=share, prover=prove)
        lacks_cases = verdict.unproved and isinstance(failures[-1], prover.TooFewCases)
        if not lacks_cases:
            break
    proof = verdict.proof and [verdict.proof.shapes, verdict.proof.arithmetic]
    return proof, verdict.unproved or f"{verdict.verdict}: {verdict.reason}", bool(lacks_cases)


def is_as_strong(proof, claimed):
    return proof and all(STRENGTHS[a] >= STRENGTHS[b] for a, b in zip(proof, claimed, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("packs", nargs="*", help="all shipped packs by default")
    parser.add_argument("--all", action="store_true", help="also the rules that have not changed")
    parser.add_argument("--only", action="append", metavar="NAME", help="prove this rule again")
    parser.add_argument("--check", action="store_true", help="fail if a mark is false")
    parser.add_argument("-j", type=int, default=usable_cores(), help="processes")
    options = parser.parse_args()
    record = {name: entry for name, entry in read().items() if name in shipped()}
    prints = {
        name: fingerprint(family)
        for name, (pack, family) in shipped().items()
        if pack in options.packs or not options.packs
    }
    changed = {name for name in prints if record.get(name, {}).get("rule") != prints[name]}
    todo = options.only or [name for name in prints if options.all or name in changed]
    if options.check:
        sample = [name for name in prints if zlib.crc32(name.encode()) % SAMPLED == 0]
        todo = [name for name in dict.fromkeys(todo + sample) if record.get(name, {}).get("proof")]
    false_marks = 0
    with Workers(options.j) as workers:
        for name, future in [(name, workers.submit(attempt, name)) for name in todo]:
            proof, reason, lacks_cases = future.result()
            print(f"{name}: {' '.join(proof) if proof else reason}", flush=True)
            if not options.check:
                record[name] = {"rule": prints[name], "proof": proof}
                write(record)
            # The proof of a rule that is as it was still stands if other cases are drawn now.
            elif not is_as_strong(proof, record[name]["proof"]) and (
                name in changed or not lacks_cases
            ):
                false_marks += 1
                print(
                    f"    but it is marked as {' '.join(record[name]['proof'])}: run `make proofs`"
                )
    if not options.check:
        write(record)
    return 1 if false_marks else 0


if __name__ == "__main__":
    sys.exit(main())
