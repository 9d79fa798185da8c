import ast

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
