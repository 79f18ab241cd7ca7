"""The conventions that keep the source easy to find one's way in."""

import ast
from collections import defaultdict

import pytest

from lab.project import ROOT

MOST_FILES_IN_A_FOLDER = 22
CODE = ("koordlet", "tests", "lab", "bench")


def modules(*folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return sorted(path for path in paths if not path.name.endswith("_pb2.py"))


def is_packed(node):
    """Whether a statement assigns several unrelated values at once. A swap is not packed."""
    if not isinstance(node, ast.Assign):
        return False
    target = node.targets[0]
    if not (isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple)):
        return False
    assigned = {ast.unparse(name) for name in target.elts}
    return assigned.isdisjoint(ast.unparse(value) for value in node.value.elts)


def is_tuple_assert(node):
    if not (isinstance(node, ast.Assert) and isinstance(node.test, ast.Compare)):
        return False
    return all(isinstance(side, ast.Tuple) for side in (node.test.left, *node.test.comparators))


def test_a_public_class_name_has_one_meaning():
    declared_in = defaultdict(list)
    for path in modules("koordlet"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                declared_in[node.name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in declared_in.items() if len(paths) > 1} == {}


def test_no_folder_is_crowded():
    by_folder = defaultdict(int)
    for path in modules(*CODE):
        if path.name != "__init__.py":
            by_folder[str(path.parent.relative_to(ROOT))] += 1
    assert {folder: n for folder, n in by_folder.items() if n > MOST_FILES_IN_A_FOLDER} == {}


@pytest.mark.parametrize("folder", CODE)
def test_a_statement_assigns_or_asserts_one_thing(folder):
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in modules(folder)
        for node in ast.walk(ast.parse(path.read_text()))
        if is_packed(node) or is_tuple_assert(node)
    ]
    assert found == []
