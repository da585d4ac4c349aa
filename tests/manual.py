"""Reading the manual's samples, and doing what a tutorial says."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def write_files(page, folder):
    """A sample that starts with a file's name as a comment is that file. JSON has it in its fence."""
    for name in re.findall(r"^```json (\S+)$", page.read_text(encoding="utf-8"), re.M):
        (folder / name).write_text(samples(page, f"json {name}")[0])
    for text in (*samples(page, "python"), *samples(page, "text"), *samples(page, "rule")):
        if name := re.match(r"# (\w+\.\w+)\n", text):
            (folder / name[1]).write_text(text)


def follow(page, folder):
    """Each command must print what is shown, where `...` is any text. Gives their number."""
    write_files(page, folder)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    steps = "".join(samples(page, "console")).split("$ ")[1:]
    for step in steps:
        command, _, shown = step.partition("\n")
        done = subprocess.run(
            command,
            shell=True,
            cwd=folder,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == ("refuted" in shown or "fails at" in shown), done.stderr
        assert re.match(re.escape(shown).replace(r"\.\.\.", ".*"), done.stdout), done.stdout
    return len(steps)
