"""The manual's samples run, its generated parts are current, and its links lead somewhere."""

import re
import runpy

import onnx
import pytest
from manual import ROOT, follow, samples, write_files
from support import model

import onnx_rules
from onnx_rules.backends.runtime import in_this_process
from onnx_rules.checking.checker import check, families
from onnx_rules.loading.packs import pack_names
from onnx_rules.loading.ruleset import book_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "text"),
    [
        pytest.param(page, text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(samples(page, "rule"))
    ],
)
def test_every_rule_sample_is_right(page, text, tmp_path):
    write_files(page, tmp_path)
    (tmp_path / "sample.rule").write_text(text)
    rules = onnx_rules.load(tmp_path / "sample.rule")
    assert rules.describe() and not rules.warnings
    for family in families(book_of(rules).rules):
        with in_this_process():
            verdict = check(family, "cpu")
        assert verdict.verdict == "passed", str(verdict)


@pytest.mark.parametrize("lesson", ["first-rule.md", "second-rule.md"])
def test_the_tutorial_prints_what_it_says(lesson, tmp_path):
    assert follow(ROOT / "docs" / lesson, tmp_path) > 5


def test_the_library_samples_run(tmp_path, monkeypatch):
    """Those for torch and onnxsim are mirrored in tests/exporters."""
    monkeypatch.chdir(tmp_path)
    onnx.save(
        model("g (float[2,3] x) => (float[2,3] y) { s = Softsign(x) y = Softmax(s) }"), "model.onnx"
    )
    names = {}
    for code in samples(ROOT / "docs/library.md", "python"):
        if "torch" not in code and "onnxsim" not in code:
            exec(code, names)
    assert names["report"].fired == {"softsign": 1}
    assert names["lowering"].report.fired == {"softmax": 1}


def test_generated_parts_are_current():
    for name, write in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == write(), "run `make docs`"


def test_shipped_rules_have_comments_and_names_of_their_own():
    packs = [onnx_rules.load(name) for name in pack_names() if "/" not in name]
    infos = {(info.name, info.text): info for pack in packs for info in pack.describe()}
    assert [name for (name, _), info in infos.items() if not info.doc or ":" in name] == []
    assert len({name for name, _ in infos}) == len(infos)
    assert [warning for pack in packs for warning in pack.warnings] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        text = (page.parent / target if target else page).read_text(encoding="utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.M)
        assert anchor in (
            "",
            *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings),
        )
