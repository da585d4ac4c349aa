"""The files of a folder that are no models, such as a tokenizer and its configuration."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..errors import ModelError
from ..phrases import listed
from ..storage import atomic
from ..storage.regions import NamedFile, Region
from ..storage.sharing import data_of, real
from .batch_plan import Task


def settle(
    others: Sequence[Task], models: Sequence[Task], copies: bool
) -> tuple[str | None, list[tuple[Task, ModelError]]]:
    """Once the models are written: a notice if the files stay, and those that cannot be copied."""
    # A model's external data is part of the model, and was written with it.
    data = _data(task.source for task in models) if others else set()
    others = [task for task in others if real(task.source) not in data]
    if copies or not others:
        return None, list(_copy(others, models))
    names = listed(task.source.name for task in others)
    return f"other files were left behind ({names}); --copy-others takes them along", []


def _data(models: Iterable[Path]) -> set[Path]:
    return {real(path) for model in models for path in data_of(model)}


def _copy(others: Sequence[Task], models: Sequence[Task]) -> Iterator[tuple[Task, ModelError]]:
    """A link is copied as the file that it leads to, as in Hugging Face's cache."""
    taken = _data(task.destination for task in models if task.destination) if others else set()
    for task in others:
        source, destination = task.source, task.destination
        assert destination is not None
        try:
            if real(destination) in taken:
                yield task, ModelError(f"it is not copied, as {destination} is a result's data")
            elif source.is_dir():  # the search has entered all other folders
                yield task, ModelError("it is not copied, as it links to a folder that contains it")
            elif not source.is_file():
                yield task, ModelError("it is not copied, as it leads to no regular file")
            else:
                destination.parent.mkdir(parents=True, exist_ok=True)
                file = NamedFile.at(source)
                atomic.write([Region(file, 0, file.size)], destination, like=source)
        except OSError as error:
            yield task, ModelError(f"it cannot be copied to {destination}: {error.strerror}")
        except ModelError as error:
            yield task, error
