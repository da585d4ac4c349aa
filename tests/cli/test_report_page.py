"""`--report`. The browser test needs Chromium, which `.ci/run` installs."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest

HOSTILE = '<img src=x onerror="document.title=1"></svg><script>document.title=1</script>'
MEASURE = """<iframe src="run.html" onload="
    const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
    all('details').forEach(details => details.open = true);
    const overflows = (g) => g.querySelector('text').getBBox().width > g.querySelector('rect').getBBox().width;
    document.body.textContent = JSON.stringify({
        title: page.title, foreign: all('img, script').length, text: page.body.innerText,
        drawings: all('svg').map(svg => [...svg.querySelectorAll('.operator text')].map(t => t.textContent)),
        overflowing: all('svg g').filter(overflows).length})"></iframe>"""


@pytest.fixture
def page(rewrite, make):
    proto = make("in/good.onnx")
    proto.graph.node[0].name = proto.graph.node[0].input[0] = proto.graph.input[0].name = HOSTILE
    onnx.save(proto, "in/good.onnx")
    Path("in/empty.onnx").touch()
    rules = "-r", "variants/softmax_clipped"
    assert rewrite("in", "-o", "out", *rules, "--verify", "--report", "run.html").exit_code == 1
    return Path("run.html").read_text()


def test_the_page_stands_alone_and_names_stay_text(page):
    assert HOSTILE not in page and "&lt;img src=x" in page
    assert not re.search(r"<(script|link|img)|https?://", page)


def test_control_characters_in_names_are_spelled_out(rewrite, make):
    proto = make("m.onnx")
    name = "a\x1b[2J\r\u202eb"
    proto.graph.node[0].name = proto.graph.node[0].input[0] = proto.graph.input[0].name = name
    onnx.save(proto, "m.onnx")
    rewrite("m.onnx", "-o", "out.onnx", "-r", "variants/softmax_clipped", "--report", "run.html")
    page = Path("run.html").read_bytes().decode()
    assert page.replace("\n", "").isprintable()
    assert all(rf"{start}a\x1b[2J\r\u202eb" in page for start in ("first at ", "<title>"))


def test_the_page_in_a_browser(page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    Path("probe.html").write_text(MEASURE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync allow-file-access-from-files dump-dom"
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        *as_root,
        f"--user-data-dir={tmp_path}/profile",
    ]
    dom = subprocess.run(
        [*command, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, check=True
    ).stdout
    seen = json.loads(re.search(r"<body>(.*)</body>", dom, re.S)[1])
    assert (seen["title"], seen["foreign"], seen["overflowing"]) == ("onnx-rules report", 0, 0)
    assert seen["drawings"] == [["Softmax"], ["ReduceMax", "Sub", "Max", "Softmax"]]
    for part in (
        "softmax_clipped: within 1e-27",
        "verified: the whole model",
        "1 \u2192 4",
        "empty.onnx",
    ):
        assert part in seen["text"]


def test_a_report_cannot_overwrite_a_model(rewrite, make):
    make("m.onnx")
    assert rewrite("m.onnx", "--dry-run", "--report", "m.onnx").exit_code == 2
