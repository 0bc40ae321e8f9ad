"""The part of pump that workers and plugins import, for a Python in which pump is not installed."""

import functools
import hashlib
import json
import os
import tempfile
from pathlib import Path

COMPAT = Path(__file__).with_name("compat")  # on a job's module path, it provides `nemo_nowcast`

_ROOT = Path(__file__).parents[3]
_PARTS = (
    "pump/__init__.py",
    "pump/errors.py",
    "pump/plugins.py",
    "pump/config/__init__.py",
    "pump/config/yaml_file.py",
    "pump/workflow/__init__.py",
    "pump/workflow/plugins/*.py",
    "pump/workflow/plugins/*.java",
    "pump/workflow/workers/*.py",
)


@functools.cache
def sources() -> dict[str, str]:
    """The text of each module, by its path below a directory of the module path."""
    files = {file.relative_to(_ROOT): file for part in _PARTS for file in _ROOT.glob(part)}
    files |= {file.relative_to(COMPAT): file for file in COMPAT.rglob("*.py")}
    return {str(name): file.read_text("utf-8") for name, file in sorted(files.items())}


@functools.cache
def _version() -> str:
    return hashlib.sha256(json.dumps(sources()).encode()).hexdigest()[:16]


def install(state: Path) -> Path:
    """Return a directory that holds them. Each version has its own, since a job may outlast an upgrade."""
    directory = state / "library" / _version()
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as parent:
            for name, text in sources().items():
                (file := Path(parent, "new", name)).parent.mkdir(parents=True, exist_ok=True)
                with file.open("w", encoding="utf-8") as stream:
                    stream.write(text)
                    stream.flush()
                    os.fsync(stream.fileno())
            try:
                Path(parent, "new").rename(directory)
            except OSError:
                if not directory.exists():  # else another job was first
                    raise
    return directory
