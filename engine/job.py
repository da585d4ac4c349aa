"""What to do to each model, as plain data that can be sent to a worker."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """The options of one run. `pipeline.Pipeline` turns it into work."""

    rules: tuple[str, ...] = ()  # packs and paths
    texts: tuple[str, ...] = ()  # rules given as text
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    keep_functions: bool = False
    allow_python: bool = True

    without: tuple[str, ...] = ()
    target: str | None = None
    opset: int | None = None
    shapes: tuple[tuple[str, tuple[int | str, ...]], ...] = ()  # input name, dimensions
    allow_partial: bool = False

    verify: bool = False
    provider: str = "cpu"
    inputs: str | None = None  # an .npz file

    @property
    def has_goal(self) -> bool:
        return bool(self.without) or self.target is not None or self.opset is not None
