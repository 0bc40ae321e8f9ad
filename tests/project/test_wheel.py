"""An installed pump has all that a clone's has, and nothing that was left in the clone."""

import shutil
import subprocess
import sys
import zipfile

from tests.servers.base import PROJECT


def files(folder, pattern):
    return {path.relative_to(folder).as_posix() for path in folder.glob(pattern) if path.is_file()}


def test_the_wheel_holds_the_package_its_data_and_the_presets_but_no_data_of_a_run(tmp_path):
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(PROJECT / name, tmp_path)
    for name in "pump", "settings":
        ignore = shutil.ignore_patterns("__pycache__", "*.state", "data" if name == "settings" else "")
        shutil.copytree(PROJECT / name, tmp_path / name, ignore=ignore)
    presets = files(tmp_path / "settings", "*.toml") | files(tmp_path / "settings", "plugins/**/*.py")
    expected = files(tmp_path, "pump/**/*") | {f"pump/presets/{name}" for name in presets}
    for name in "settings/data/a.toml", "settings/datamart.state/journal.sqlite", "settings/password":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=tmp_path, check=True
    )

    [wheel] = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    kinds = {name.rpartition(".")[2] for name in expected}
    assert kinds >= {"html", "css", "js", "sql", "postgresql", "toml", "java", "typed"}
