from pathlib import Path

from onnx_rules.cli import display
from onnx_rules.errors import ModelError
from onnx_rules.jobs.batch import FileResult
from onnx_rules.report import Firing, Report, Skip

NAME = "[red]a\x1b[2J\n\u202eb\udcff"
SHOWN = r"[red]a\x1b[2J\n\u202eb\udcff"


def test_names_stay_text(capsys):
    report = Report([Firing(NAME, NAME)], skipped=[Skip(NAME, NAME, NAME)], notices=[NAME])
    display.show(FileResult(Path(NAME), Path("out"), report), as_json=False)
    display.show(FileResult(Path(NAME), None, error=ModelError(NAME)), as_json=False)
    out, err = capsys.readouterr()
    assert out.count(SHOWN) == 6
    assert err == f"{SHOWN}: {SHOWN}\n"


def test_skips_are_grouped(capsys):
    skipped = [Skip("fuse", f"n{i}", "needs opset 20") for i in range(30)]
    skipped += [Skip("other", "m", f"reason {i}") for i in range(10)]
    display.show(FileResult(Path("m"), None, Report(skipped=skipped)), as_json=False)
    lines = [line for line in capsys.readouterr().out.splitlines() if "skipped" in line]
    assert lines[0] == "  skipped fuse at n0 and 29 more: needs opset 20"
    assert lines[5:] == ["  skipped 6 more; --json lists them"]
