"""Writing the page that `--report` asks for."""

from pathlib import Path

from ..errors import RewriteError


def write_page(html: str, path: Path) -> None:
    from ..storage import atomic

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic.write([html.encode(errors="backslashreplace")], path)
    except OSError as error:
        raise RewriteError(f"{path}: the report cannot be written: {error.strerror}") from None
