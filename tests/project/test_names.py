"""A name means one thing in the whole package, and every class says what it is."""

import ast
from collections import defaultdict

import pytest

from tests.servers.base import PROJECT

PACKAGE = PROJECT / "pump"
SHARED_NAMES = {
    # The manual has the first. NEMO_Nowcast systems import the second by this name.
    "Message": ["announcement/model.py", "workflow/workers/message.py"],
}


@pytest.fixture(scope="module")
def modules():
    files = sorted(PACKAGE.rglob("*.py"))
    return {file.relative_to(PACKAGE).as_posix(): ast.parse(file.read_bytes()) for file in files}


def classes_in(module):
    return [node for node in ast.walk(module) if isinstance(node, ast.ClassDef)]


def test_no_public_class_name_is_defined_twice(modules):
    places = defaultdict(list)
    for file, module in modules.items():
        for each in classes_in(module):
            if not each.name.startswith("_"):
                places[each.name].append(file)
    assert {name: files for name, files in places.items() if len(files) > 1} == SHARED_NAMES


def test_every_class_has_a_docstring(modules):
    bare = [
        f"{file}: {each.name}"
        for file, module in modules.items()
        for each in classes_in(module)
        if not ast.get_docstring(each)
    ]
    assert bare == []
