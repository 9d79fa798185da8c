"""Imports what a user names as `module:attribute` or `file.py:attribute`."""

import importlib
import importlib.util
import inspect
import re
import sys
import zlib
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any


def files_named_by(reference: str) -> list[Path]:
    """The files that a subject or a pattern may be read from: its module, or the words of its command."""
    if "{input}" in reference:
        return [Path(word.strip("'\"")) for word in re.findall(r"""(?:'[^']*'|"[^"]*"|[^\s=])+""", reference)]
    module = reference if reference.endswith(".py") else reference.rpartition(":")[0]
    return [Path(module if module.endswith(".py") else f"{module.replace('.', '/')}.py")]


def reference_to(module: ModuleType, attribute: str) -> str:
    """The name by which another process finds it."""
    file = Path(inspect.getfile(module))
    return f"{module.__name__ if file.with_name('__init__.py').exists() else file.resolve()}:{attribute}"


def load_attribute(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    return attrgetter(attribute)(load_module(module))


@cache
def load_module(name: str) -> ModuleType:
    """As when Python runs it, it can import its neighbours."""
    path = Path(name).resolve()
    if not name.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(name)
    sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{zlib.crc32(bytes(path)):x}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
