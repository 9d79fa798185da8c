import ast
import re
import tomllib
from collections import Counter

import pytest

from support import ROOT

MAY_IMPORT = {"fusions": set(), "generators": set(), "verification": {"fusions", "generators"}}


def imported(path):
    """Absolute names, with relative imports resolved."""
    package = ["fusecheck", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from ([*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_go_one_way(folder):
    """Fusions and generators that shared code could share a blind spot."""
    used = {name[1] for path in (ROOT / folder).rglob("*.py") for name in imported(path) if name[0] == "fusecheck"}
    assert used == MAY_IMPORT[folder] | {folder}


def test_nothing_imports_a_second_copy_by_its_bare_name():
    files = [
        path for folder in (*MAY_IMPORT, "tests", "examples", "benchmarks") for path in ROOT.glob(f"{folder}/**/*.py")
    ]
    assert [path for path in files if any(name[0] in MAY_IMPORT for name in imported(path))] == []


LAYERS = [
    "base",
    "model",
    "privacy",
    "reference",
    "runtimes",
    "judge",
    "audit",
    "repair",
    "triage",
    "kernels",
    "subjects",
    "reproducers",
    "campaign",
    "reports",
    "cli",
    "pytest_plugin",
]


def test_each_layer_of_verification_imports_only_from_those_above_it():
    folder = ROOT / "verification"
    assert {path.stem for path in folder.glob("*.py")} == {"__init__", "testing"}
    assert {path.parent.name for path in folder.glob("*/__init__.py")} == set(LAYERS)
    for position, layer in enumerate(LAYERS):
        names = (name for path in (folder / layer).rglob("*.py") for name in imported(path))
        assert {name[2] for name in names if name[:2] == ["fusecheck", "verification"]} <= {*LAYERS[: position + 1]}


def test_no_stage_of_the_judge_imports_a_proposer():
    """So what can cause a pass can be read without them."""
    folder = ROOT / "verification" / "judge"
    importing = {path for path in folder.rglob("*.py") if any("propose" in name for name in imported(path))}
    assert {path for path in importing if path.parent.name != "propose"} == {folder / "judge.py"}


def statements():
    paths = (path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py"))
    return [statement for path in paths for statement in ast.parse(path.read_bytes()).body]


def test_no_folder_has_more_than_ten_modules():
    paths = [path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py") if path.stem != "__init__"]
    assert {folder for folder, count in Counter(path.parent for path in paths).items() if count > 10} == set()


def test_no_module_keeps_a_container_to_fill_later():
    values = (node.value for node in statements() if isinstance(node, ast.Assign | ast.AnnAssign) and node.value)
    assert [text for text in map(ast.unparse, values) if re.fullmatch(r"\{}|\[]|set\(\)|defaultdict.*", text)] == []


def test_a_wheel_holds_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    found = (path.parent.relative_to(ROOT) for folder in MAY_IMPORT for path in (ROOT / folder).rglob("__init__.py"))
    assert sorted(listed) == sorted(".".join(["fusecheck", *path.parts]) for path in found)
