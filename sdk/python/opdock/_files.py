"""The files that the client writes itself: its hidden folders, and a traced graph."""

import contextlib
import fcntl
import mmap
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from opdock._diagnostics import Diagnostic, OpdockError

_PREFIX = ".opdock-"
_LOCK = "opdock.lock"
# The pipe closes however this process ends, even by SIGKILL.
_REMOVE_AT_END_OF_INPUT = 'trap "" HUP INT TERM; read -r _; exec rm -rf -- "$0"'


@contextlib.contextmanager
def workspace(beside: Path) -> Iterator[Path]:
    """Makes a hidden folder next to a file, which does not outlive this process."""
    parent = beside.absolute().parent
    _remove_abandoned(parent)
    with contextlib.ExitStack() as undo:
        with _writing(beside):
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            lock = undo.enter_context(open(folder / "new.lock", "wb"))
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        with contextlib.suppress(OSError):  # Not every file system has locks. No one sweeps a folder without one.
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, folder / _LOCK)
        with contextlib.suppress(OSError):  # Nor has every container a shell.
            command, quiet = ["/bin/sh", "-c", _REMOVE_AT_END_OF_INPUT, str(folder)], subprocess.DEVNULL
            cleaner = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
            undo.callback(cleaner.communicate, b"\n")
        yield folder


def temporary() -> contextlib.AbstractContextManager[Path]:
    """Makes such a folder among the temporary files."""
    return workspace(Path(tempfile.gettempdir()) / "model.onnx")


def _remove_abandoned(parent: Path) -> None:
    """Removes the folders whose cleaner died with its process, as in a power cut."""
    for path in parent.glob(f"{_PREFIX}*/{_LOCK}"):
        with contextlib.suppress(OSError), open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path.parent)


def check_traced_output(path: Path) -> None:
    """Raises if writing a traced graph would destroy a file that is worth keeping."""
    data = _data_of(path)
    with _writing(path):
        for file in filter(Path.exists, (path, data)):
            mode = file.stat().st_mode
            if not stat.S_ISREG(mode):
                raise _kept(file, "it is not a regular file")
            if not mode & 0o222 or not os.access(file, os.W_OK):
                raise _kept(file, "it is read-only")
            head = _head(file)
            # Weights start with any bytes, so only the full signature of an archive counts for them.
            pickle = head[:1] == b"\x80" and b"\x02" <= head[1:2] <= b"\x05"
            if head.startswith(b"PK\x03\x04") or (file == path and (pickle or head[4:9] == b"\0\0\0\0{")):
                raise _kept(file, "it is a PyTorch program, a checkpoint or another archive")
        if path.exists() and path.suffix != ".onnx" and (user := _user_of(path) or _user_of(path.resolve())):
            raise _kept(path, f"it holds the weights of {user.name}")
        if data.exists() and data.stat().st_size:
            traced = path.exists() and _head(path)[2:17] == b"\x12\x0dopdock.traced"
            if not traced or os.fsencode(data.name) not in path.read_bytes():
                raise _kept(data, f"it does not hold the weights of a traced graph {path.name}")


def write_traced(path: Path, save: Callable[[Path], object]) -> None:
    """Has `save` write a graph and its weights in a hidden folder, and then moves both into place."""
    target = path.resolve()
    with workspace(path) as folder, workspace(target) as beside_target, _writing(path):
        save(folder / path.name)
        graph, data = Path(shutil.move(folder / path.name, beside_target / "graph")), _data_of(folder / path.name)
        check_traced_output(path)
        for new, old in ((graph, target), (data, _data_of(path))):
            with open(new, "rb") as file:
                os.fsync(file.fileno())
            if old.exists():
                shutil.copymode(old, new)
        target.unlink(missing_ok=True)  # So that no crash leaves the old graph with the new weights.
        data.replace(_data_of(path))
        graph.replace(target)


def _user_of(data: Path) -> Path | None:
    """Returns a model or a traced graph beside a file that has its weights there."""
    import onnx

    entry = onnx.StringStringEntryProto(key="location", value=data.name).SerializeToString()
    for path in filter(Path.is_file, data.parent.iterdir()):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if file.read(1) == b"\x08":  # The tag of the IR version.
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    if content.find(entry) >= 0:
                        return path
    return None


def _data_of(path: Path) -> Path:
    return Path(f"{path}.data")


def _head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(32)


def _kept(path: Path, reason: str) -> OpdockError:
    return OpdockError(Diagnostic(f"cannot write {path}: {reason}", fix="name another output, or remove that file"))


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OpdockError(Diagnostic(f"cannot write {path}: {error.strerror}")) from None
