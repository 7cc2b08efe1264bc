"""Files that the command line names for reading or writing, where `-` is a standard stream."""

import os
import stat
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from snapstore import InputError

_QUEUED_WRITES = 8


def reading(path: str) -> str | IO[bytes]:
    if path != "-":
        return path
    if sys.stdin.isatty():
        raise InputError("usage", "an archive is not read from a terminal", "name a file, or use a pipe")
    return sys.stdin.buffer


def listed_paths(path: str) -> list[str]:
    """From a file of NUL-separated paths."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read()
    except (FileNotFoundError, IsADirectoryError) as error:
        raise InputError("unknown_path", f"{path}: {error.strerror}", "check the path") from None
    # Taken for one name, a list of lines would delete nothing and say nothing.
    if b"\n" in content and b"\0" not in content:
        message = f"{path} separates its paths with newlines, but NUL is needed"
        raise InputError("usage", message, "separate the paths as `find -print0` does")
    return [os.fsdecode(item) for item in content.split(b"\0") if item]


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """Ends the block quietly if stdout's reader has gone. The command goes on to its usual exit code."""
    try:
        yield
    except BrokenPipeError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


def clear_for_report(path: str) -> None:
    """Fails before any work is done, and leaves no earlier report that could pass for this one."""
    if path == "-":
        raise InputError("usage", "--report takes a file", "`--json` prints the document")
    if os.path.isdir(path):
        raise InputError("not_a_file", f"{path} is a folder", "give `--report` the name of a file")
    if not _is_stream(path):
        with writing(path):
            pass
        os.unlink(os.path.realpath(path))


def _is_stream(path: str) -> bool:
    """Whether to write in place. A descriptor may be open on a file that others write to as well."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/fd/", "/dev/std", "/proc/self/fd/"))
    return is_descriptor or (os.path.exists(path) and not os.path.isfile(path))


@contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """A regular file appears whole or not at all."""
    if path == "-":
        with reader_may_leave():
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
    elif _is_stream(path):
        with open(path, "ab") as file:
            yield file
    else:
        target = os.path.realpath(path)
        if not os.path.isdir(os.path.dirname(target)):
            raise InputError("missing_folder", f"the folder for {path} does not exist", "check the path")
        unfinished = os.path.join(os.path.dirname(target), f".snap-{os.urandom(6).hex()}.part")
        try:
            with open(unfinished, "xb") as file:
                if os.path.exists(target):
                    os.fchmod(file.fileno(), os.stat(target).st_mode & 0o777)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(unfinished, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(unfinished)


def write_pieces(path: str, pieces: Iterable[bytes], *, compress: bool = False) -> int:
    """Returns the size written. `compress` does what the ending of `path` promises."""
    compressor = _compressor(path.lower()) if compress else None
    sizes = []
    with writing(path) as file:

        def write(piece: bytes) -> None:
            sizes.append(file.write(compressor.compress(piece) if compressor else piece))

        # A pipe's reader can stall a write for ever, and only the main thread would notice a Ctrl-C.
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            _call_beside(write, pieces)
        else:
            deque(map(write, pieces), maxlen=0)
        if compressor:
            sizes.append(file.write(compressor.flush()))
    return sum(sizes)


def _call_beside(write: Callable[[bytes], None], pieces: Iterable[bytes]) -> None:
    """Calls `write` for each piece on another thread, while this one makes the next pieces."""
    from concurrent.futures import Future, ThreadPoolExecutor

    queued: deque[Future[None]] = deque()
    writer = ThreadPoolExecutor(1)
    try:
        for piece in pieces:
            queued.append(writer.submit(write, piece))
            if len(queued) > _QUEUED_WRITES:
                queued.popleft().result()
        for each in queued:
            each.result()
    finally:
        writer.shutdown(cancel_futures=True)


def _compressor(name: str) -> Any:
    if name.endswith((".gz", ".tgz")):
        import zlib

        return zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    if name.endswith((".xz", ".txz")):
        import lzma

        return lzma.LZMACompressor()
    if name.endswith((".bz2", ".tbz2")):
        import bz2

        return bz2.BZ2Compressor()
    if name.endswith((".zst", ".tzst")):
        import zstandard

        return zstandard.ZstdCompressor(write_checksum=True).compressobj()
    return None
