"""Which model files a call names, and where each one's result goes."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import UsageError
from ..phrases import listed

StrPath = str | os.PathLike[str]
_SUFFIXES = (".onnx", ".onnxtxt")


@dataclass(frozen=True)
class Task:
    source: Path
    destination: Path | None  # None on a dry run
    emit: Path | None = None  # the folder for the back end's own files


def plan(
    paths: Sequence[StrPath],
    output: StrPath | None,
    in_place: bool,
    dry_run: bool,
    copies: bool = False,
) -> list[Task]:
    """With `copies` the output is to be a whole copy, so the models in linked folders count too."""
    if output is not None and in_place:
        raise UsageError("give either an output (-o) or --in-place, not both")
    if output is None and not in_place and not dry_run:
        raise UsageError("say where the result goes: -o OUT, --in-place or --dry-run")
    if output is None:
        sources = find_models(paths)
        # A link to another input follows it, and would be rewritten twice.
        entries = set(map(_entry, sources))
        tasks = [Task(s, s) for s in sources if _real(s) == _entry(s) or _real(s) not in entries]
    else:
        tasks = list(_mirrored([Path(path) for path in paths], os.fspath(output), copies))
        _check_destinations(tasks)
    for task in tasks if output is not None or not dry_run else ():
        if task.destination is not None and task.destination.suffix.lower() == ".ort":
            raise UsageError(
                f"{task.destination}: onnxruntime takes .ort for its own format, which only it "
                "writes; write an .onnx file, and convert that with "
                "`python -m onnxruntime.tools.convert_onnx_models_to_ort`"
            )
    return [Task(task.source, None) for task in tasks] if dry_run else tasks


def with_emit_folders(tasks: list[Task], paths: Sequence[StrPath], emit: str | None) -> list[Task]:
    """One named model gets the folder itself. Several get a folder each, named as the model."""
    if emit is None:
        return tasks
    if any(task.destination is None for task in tasks):
        raise UsageError("--dry-run writes nothing, so it does not go with --emit")
    if len(paths) == 1 and not os.path.isdir(paths[0]):
        return [replace(task, emit=Path(emit)) for task in tasks]
    files = [Path(os.path.abspath(task.destination or task.source)) for task in tasks]
    common = os.path.commonpath([file.parent for file in files])
    folders = [emit / file.relative_to(common).with_suffix("") for file in files]
    for folder, count in Counter(folders).most_common(1):
        if count > 1:
            raise UsageError(f"the files of {count} models would go to {folder}")
    return [replace(task, emit=folder) for task, folder in zip(tasks, folders, strict=True)]


def plan_others(
    paths: Sequence[StrPath], output: StrPath | None, models: list[Task], copies: bool
) -> list[Task]:
    """The other files of the folders among `paths`, with the places where they would go."""
    given = [Path(path) for path in paths]
    folders = [path for path in dict.fromkeys(given) if path.is_dir()]
    if copies and not folders:
        raise UsageError("--copy-others takes a folder's other files along, so name the folder")
    if output is None or not any(task.destination for task in models):
        return []
    target, named = Path(output), {_entry(task.source) for task in models}
    others = [
        _mirror(source, folder, given, target)
        for folder in folders
        for source in _walk(folder, _real(target), copies)
        if _entry(source) not in named
    ]
    if copies:
        _check_destinations([*models, *others])
    return others


def check_page(page: Path, models: Sequence[Task]) -> None:
    taken = (path for task in models for path in (task.source, task.destination) if path)
    if any(_entry(page) in (_entry(path), _real(path)) for path in taken):
        raise UsageError(f"{page} is a model's path; give --report another")


def check_spared(files: Sequence[Path], tasks: Sequence[Task]) -> None:
    """`files` are those of the models that `model(...)` calls."""
    for destination in (task.destination for task in tasks if task.destination):
        for file in files:
            is_same = _entry(destination) in (_entry(file), _real(file))
            if is_same or _is_other_spelling(file, destination):
                problem = f"{destination} belongs to a model that model(...) calls"
                raise UsageError(f"{problem}, and is never replaced; write the result elsewhere")


def find_models(
    paths: Sequence[StrPath], skip: Path | None = None, follow_links: bool = False
) -> list[Path]:
    """The files in `paths` and the models in its folders, outside the folder `skip`.

    Each is listed once, except that a folder has its models listed under every link to it.
    """
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not os.path.lexists(path):
            raise UsageError(f"{path}: no such file or folder")
        if not path.is_dir():
            found.setdefault(_entry(path), path)
            continue
        models = list(filter(_is_model, _walk(path, skip, follow_links)))
        if not models:
            problem = f"{path}: no .onnx or .onnxtxt file is in this folder"
            links = None if follow_links else unsearched_links([path], skip)
            raise UsageError(f"{problem}; {links}" if links else problem)
        for model in models:
            found.setdefault(_real(path) / model.relative_to(path), model)
    return list(found.values())


def unsearched_links(
    paths: Sequence[StrPath], output: StrPath | None = None, copies: bool = False
) -> str | None:
    """A notice that names the links which lead out of the searched folders, to other folders."""
    if copies and output is not None:
        return None
    skip = None if output is None else _real(Path(output))
    folders = [Path(path) for path in paths if os.path.isdir(path)]
    searched = set(map(_real, folders))
    links = [
        entry
        for folder in folders
        for entry in _walk(folder, skip, follow_links=False)
        if os.path.isdir(entry) and searched.isdisjoint([_real(entry), *_real(entry).parents])
    ]
    if not links:
        return None
    return f"links to folders were not searched for models ({listed(links)}); name one to search it"


def _walk(
    folder: Path, skip: Path | None, follow_links: bool, above: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """The files at any depth, and the links to folders that are not followed.

    `above` holds the real paths of the folders that led here. A link to one of them, or to a
    folder around one, is never followed, as the walk would not end.
    """
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}") from None
    above = (*above, _real(folder))
    inner = []
    for entry in entries:
        if not os.path.isdir(entry):
            yield entry
        elif (real := _real(entry)) != skip:
            is_cycle = any(path.is_relative_to(real) for path in above)
            if is_cycle or (entry.is_symlink() and not follow_links):
                yield entry
            else:
                inner.append(entry)
    for entry in inner:
        yield from _walk(entry, skip, follow_links, above)


def _is_model(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and not os.path.isdir(path)


def _mirrored(paths: list[Path], output: str, follow_links: bool) -> Iterator[Task]:
    target = Path(output)
    is_folder = os.path.isdir(target) or output.endswith(("/", os.sep))
    if len(paths) == 1 and not os.path.isdir(paths[0]) and not is_folder:
        yield from (Task(source, target) for source in find_models(paths))
        return
    if os.path.exists(target) and not target.is_dir():
        raise UsageError(f"{target} is a file, but the results need a folder")
    for path in dict.fromkeys(paths):
        for source in find_models([path], _real(target), follow_links):
            yield _mirror(source, path, paths, target)


def _mirror(source: Path, path: Path, paths: Sequence[Path], target: Path) -> Task:
    if source == path:
        return Task(source, target / source.name)
    own_folder = os.path.basename(os.path.abspath(path)) if len(paths) > 1 else ""
    return Task(source, target / own_folder / source.relative_to(path))


def _check_destinations(tasks: list[Task]) -> None:
    inputs = {path for task in tasks for path in (_entry(task.source), _real(task.source))}
    writers: dict[Path, Path] = {}
    for task in tasks:
        assert task.destination is not None
        entry = _entry(task.destination)
        if entry in inputs or _is_other_spelling(task.source, task.destination):
            raise UsageError(f"{task.destination} is an input; only --in-place changes inputs")
        if writers.setdefault(entry, task.source) != task.source:
            raise UsageError(
                f"{writers[entry]} and {task.source} would both go to {task.destination}"
            )


def _is_other_spelling(source: Path, destination: Path) -> bool:
    """One file under two paths, as where letter case is ignored or a folder is mounted twice."""
    try:
        status = destination.lstat()
        return os.path.samestat(source.stat(), status) and status.st_nlink == 1
    except OSError:
        return False


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _entry(path: Path) -> Path:
    """The folder entry itself, even if it is a symbolic link."""
    return _real(path.parent) / path.name
