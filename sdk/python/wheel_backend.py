"""Builds the wheel: the client, and the tree that `make install` writes.

The tree goes into the wheel's data folders, so it is installed under the environment's prefix just as `make install`
lays it out. `opdock` on the PATH is then the program itself, and starts no Python.
"""

import base64
import csv
import hashlib
import io
import shutil
import subprocess
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]

# By GOOS and GOARCH. The programs link no C library, so they suit both kinds of Linux.
PLATFORMS = {
    ("linux", "amd64"): "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    ("linux", "arm64"): "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    ("darwin", "amd64"): "macosx_12_0_x86_64",
    ("darwin", "arm64"): "macosx_12_0_arm64",
}


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    """Writes the wheel and returns its file name, as PEP 517 asks."""
    project = tomllib.loads((HERE / "pyproject.toml").read_text())["project"]
    stem, platform = f"{project['name']}-{project['version']}", _platform()
    name = f"{stem}-py3-none-{platform}.whl"
    metadata = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {project['version']}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in project["dependencies"]),
    ]
    for extra, requirements in project["optional-dependencies"].items():
        metadata += [f"Provides-Extra: {extra}", *(f'Requires-Dist: {r}; extra == "{extra}"' for r in requirements)]
    wheel = ["Wheel-Version: 1.0", "Generator: opdock", "Root-Is-Purelib: false"]
    wheel += [f"Tag: py3-none-{tag}" for tag in platform.split(".")]
    with tempfile.TemporaryDirectory() as prefix:
        subprocess.run(["make", "install", f"PREFIX={prefix}", "DESTDIR="], cwd=CHECKOUT, check=True)
        files = list(_files(Path(prefix), f"{stem}.data"))
    for file, lines in (("METADATA", metadata), ("WHEEL", wheel)):
        files.append((f"{stem}.dist-info/{file}", "".join(line + "\n" for line in lines).encode(), False))
    _write(Path(wheel_directory, name), files, f"{stem}.dist-info/RECORD")
    return name


def build_sdist(sdist_directory: str, config_settings: Any = None) -> NoReturn:
    """Refuses, since the source is the whole repository."""
    raise SystemExit("opdock has no source distribution; build a wheel: pip wheel --no-deps ./sdk/python")


def _platform() -> str:
    if not (shutil.which("go") and shutil.which("make") and (CHECKOUT / "go.mod").is_file()):
        raise SystemExit("building opdock takes Go, make and the whole repository; without them, install a wheel")
    answer = subprocess.run(["go", "env", "GOOS", "GOARCH"], cwd=CHECKOUT, check=True, text=True, capture_output=True)
    system, machine = answer.stdout.split()
    if (system, machine) not in PLATFORMS:
        raise SystemExit(f"opdock runs on Linux and macOS, on amd64 and arm64; this is {system} on {machine}")
    return PLATFORMS[system, machine]


def _files(prefix: Path, data: str) -> Iterator[tuple[str, bytes, bool]]:
    """Yields each file's name in the wheel, its content, and whether it is a program."""
    for path in sorted([*HERE.glob("opdock/*.py"), HERE / "opdock" / "py.typed"]):
        yield f"opdock/{path.name}", path.read_bytes(), False
    for path in sorted(filter(Path.is_file, prefix.rglob("*"))):
        place = f"scripts/{path.name}" if path.parent == prefix / "bin" else f"data/{path.relative_to(prefix)}"
        yield f"{data}/{place}", path.read_bytes(), bool(path.stat().st_mode & 0o100)


def _write(path: Path, files: list[tuple[str, bytes, bool]], record_name: str) -> None:
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    for name, content, _ in files:
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(content)])
    rows.writerow([record_name, "", ""])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content, program in [*files, (record_name, record.getvalue().encode(), False)]:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if program else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
