"""What a child process does, and how messages pass. It imports little, so that it starts fast."""

import os
import pickle
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from ..errors import RewriteError
from .failures import Raised, TooLarge

LOG = "printed.log"  # in the child's folder: what it has printed

Message = list[Any]  # a pickle, and the large buffers that it refers to, which are not copied

_GREETING = b"\0onnx-rules\0"  # what comes before it was printed while Python started
_HEADER = struct.Struct("QQ")  # the length of a part, and how many parts follow
_LARGE = 1 << 16
_PIPE_BYTES = 1 << 20


def packed(value: Any) -> Message:
    large: list[memoryview] = []

    def in_line(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE:
            return True
        large.append(buffer.raw())
        return False

    return [pickle.dumps(value, protocol=5, buffer_callback=in_line), *large]


def unpacked(message: Message) -> Any:
    return pickle.loads(message[0], buffers=message[1:])


def write(pipe: IO[bytes], message: Message) -> None:
    for index, part in enumerate(message, 1):
        header = _HEADER.pack(len(part), len(message) - index)
        for data in (header + part,) if len(part) < _LARGE else (header, part):
            rest = memoryview(data)
            while rest:
                rest = rest[pipe.write(rest) :]


def read(pipe: IO[bytes]) -> Message:
    message, following = [], 1
    while following:
        length, following = _HEADER.unpack(_exactly(pipe, _HEADER.size))
        message.append(_exactly(pipe, length))
    return message


def await_greeting(pipe: IO[bytes]) -> None:
    seen = _exactly(pipe, len(_GREETING))
    while seen != _GREETING:
        seen = seen[1:] + _exactly(pipe, 1)


def _exactly(pipe: Any, length: int) -> bytearray:
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        if not (count := pipe.readinto(rest)):
            raise EOFError
        rest = rest[count:]
    return data


def serve() -> None:
    """Answer calls until the caller lets go."""
    with open(os.dup(0), "rb", 0) as calls, open(os.dup(1), "wb", 0) as answers:
        # Whatever is called may read and print without disturbing the messages.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        _prepare(calls, answers)
        answers.write(_GREETING)
        with suppress(EOFError):
            while True:
                write(answers, _answer(read(calls)))


def _prepare(*pipes: IO[bytes]) -> None:
    if sys.platform == "win32":
        return
    import fcntl
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash leaves no file behind
    for pipe in pipes:
        os.register_at_fork(after_in_child=pipe.close)  # or a fork would hide this one's death
        with suppress(AttributeError, OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _answer(request: Message) -> Message:
    with suppress(OSError):
        if os.lseek(2, 0, os.SEEK_END):  # only the latest call's words explain a crash
            os.ftruncate(2, 0)
    try:
        function, arguments, memory = unpacked(request)
        if memory is None:
            return packed((True, function(*arguments)))
        with _limited(memory):
            result = function(*arguments)
        return packed((True, result))
    except RewriteError as error:
        return packed((False, error))
    except MemoryError:
        return packed((False, TooLarge("it ran out of memory")))
    except (Exception, SystemExit) as error:
        return packed((False, Raised(" ".join(f"{type(error).__name__}: {error}".split()))))


@contextmanager
def _limited(more: int) -> Iterator[None]:
    """Limits what can be written to. Libraries reserve far more addresses than they use."""
    if sys.platform != "linux":
        yield
        return
    import resource

    with open("/proc/self/statm") as sizes:
        wanted = int(sizes.read().split()[5]) * resource.getpagesize() + more
    before = resource.getrlimit(resource.RLIMIT_DATA)
    limit = min(size for size in (wanted, *before) if size != resource.RLIM_INFINITY)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
