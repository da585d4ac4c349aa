"""Writes the parts of the manual that come from the source: `python docs/generate.py`."""

import re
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

<!-- Written by generate.py from the rule files. -->
"""


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|").replace("*", "\\*")


def catalogue() -> str:
    lines = [CATALOGUE]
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
    return re.sub(
        r"<!-- ([\w-]+) -->.*?<!-- end -->",
        lambda old: "\n".join([f"<!-- {old[1]} -->", *tables[old[1]], "<!-- end -->"]),
        (DOCS / "language.md").read_text(encoding="utf-8"),
        flags=re.S,
    )


PAGES = {"rules.md": catalogue, "language.md": language}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write(), encoding="utf-8")
