import re
import subprocess

from manual import ROOT, samples


def test_the_first_command_works_in_a_fresh_clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    command, _, shown = samples(ROOT / "README.md", "console")[0].removeprefix("$ ").partition("\n")
    done = subprocess.run(
        command, shell=True, cwd=tmp_path / "clone", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    # The version and the deviation depend on the day and the processor.
    figures = re.compile(r"\d+\.\d[\w.+-]*")
    assert figures.sub("N", done.stdout) == figures.sub("N", shown)
    assert (tmp_path / "clone" / "out.onnx").exists()
