"""The shipped rule packs."""

from pathlib import Path

ROOT = Path(__file__).parent


def shipped_targets() -> dict[str, Path]:
    """The target files, by the name that `--target` and `include` take."""
    return {path.stem: path for path in sorted(ROOT.glob("targets/[!_]*.rule"))}
