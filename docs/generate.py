"""Writes the parts of the manual that come from the source: `python docs/generate.py`."""

import json
import re
from collections import Counter
from itertools import groupby
from pathlib import Path

import onnx_rules
from onnx_rules.dsl.builtins import FUNCTIONS
from onnx_rules.dsl.classes import CLASSES
from onnx_rules.loading.packs import pack_names
from onnx_rules.loading.ruleset import book_of

DOCS = Path(__file__).parent
CATALOGUE = """# Rule catalogue

Every shipped rule, with its own comment. `-r` takes each heading as a pack, and `rewrite show NAME`
prints a rule. One marked *alternative* is used only to reach a [goal](targets.md).
One marked *proved* has a [proof](proofs.md), which says for which shapes and in which arithmetic.

<!-- Written by generate.py from the rule files. -->
"""
PROOF_WORDS = {
    "all": "all shapes",
    "bounded": "bounded shapes",
    "exact": "bit for bit",
    "real": "real arithmetic",
}
MAIN_PACKS = ("simplify", "fuse", "lower", "respell")


def proofs() -> dict[str, tuple[str, str]]:
    """The shapes and the arithmetic of each proof, as prove_rules.py has recorded them."""
    record = json.loads((DOCS / "proved_rules.json").read_text(encoding="utf-8"))
    return {name: tuple(entry["proof"]) for name, entry in record.items() if entry["proof"]}


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|").replace("*", "\\*")


def catalogue() -> str:
    lines, proved = [CATALOGUE], proofs()
    for top in (name for name in pack_names() if "/" not in name):
        rules = onnx_rules.load(top)
        alternatives = {rule.name for rule in book_of(rules).rules if rule.alternative}
        lines.append(f"## {top}\n")
        own = (info for info in rules.describe() if info.pack.partition("/")[0] == top)
        for pack, infos in groupby(own, lambda info: info.pack):
            infos = list(infos)
            title = pack if pack != top else "Shared by several" if infos[0].text else "Passes"
            lines += [f"### {title}\n", "| Rule | What it does |", "|---|---|"]
            for info in infos:
                notes = [cell(info.doc), *(["*Alternative.*"] if info.name in alternatives else [])]
                if proof := proved.get(info.name):
                    notes.append(f"*Proved: {', '.join(map(PROOF_WORDS.get, proof))}.*")
                if info.assumption:
                    notes.append("`" + info.assumption.replace("|", "\\|") + "`")
                lines.append(f"| `{info.name}` | {' '.join(notes)} |")
            lines.append("")
    return "\n".join(lines)


def language() -> str:
    functions = [f"| `{name}({f.parameters})` | {f.doc} |" for name, f in FUNCTIONS.items()]
    classes = [f"| `{name}` | {of.doc} | {len(of.members)} |" for name, of in CLASSES.items()]
    tables = {
        "built-ins": ["| Function | Result |", "|---|---|", *functions],
        "classes": ["| Class | Operators | Members |", "|---|---|--:|", *classes],
    }
    return with_tables("language.md", tables)


def proved_shares() -> str:
    kinds = [(shapes, how) for shapes in ("all", "bounded") for how in ("exact", "real")]
    titles = [f"{PROOF_WORDS[shapes].capitalize()}, {PROOF_WORDS[how]}" for shapes, how in kinds]
    rows = [f"| Pack | Rules | {' | '.join(titles)} | Proved | Share |", "|---" + "|--:" * 7 + "|"]
    proved = proofs()
    packs = {f"`{pack}`": {rule.name for rule in book_of(pack).rules} for pack in MAIN_PACKS}
    for title, names in {**packs, "Together": set().union(*packs.values())}.items():
        counts = Counter(proved[name] for name in names if name in proved)
        cells = title, len(names), *map(counts.__getitem__, kinds), counts.total()
        rows.append(f"| {' | '.join(map(str, cells))} | {counts.total() / len(names):.0%} |")
    return with_tables("proofs.md", {"shares": rows})


def with_tables(page: str, tables: dict[str, list[str]]) -> str:
    return re.sub(
        r"<!-- ([\w-]+) -->.*?<!-- end -->",
        lambda old: "\n".join([f"<!-- {old[1]} -->", *tables[old[1]], "<!-- end -->"]),
        (DOCS / page).read_text(encoding="utf-8"),
        flags=re.S,
    )


PAGES = {"rules.md": catalogue, "language.md": language, "proofs.md": proved_shares}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write(), encoding="utf-8")
