"""Imports what a user names as `module:attribute` or `file.py:attribute`."""

import importlib
import importlib.util
import sys
import zlib
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any


def load_attribute(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    return attrgetter(attribute)(load_module(module))


@cache
def load_module(name: str) -> ModuleType:
    """As when Python runs it, it can import its neighbours."""
    path = Path(name).resolve()
    sys.path.append(str(path.parent if name.endswith(".py") else Path.cwd()))
    if not name.endswith(".py"):
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{zlib.crc32(bytes(path)):x}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
