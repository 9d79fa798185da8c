"""Routes the calls of a user's function through an observer, under whatever name they are made.

The function keeps its identity, and only its code is swapped. So `from ... import`, registries, default arguments and
bound methods all lead to the observer, whenever they were made.
"""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial, wraps
from importlib.machinery import SourceFileLoader
from operator import attrgetter
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import pytest

Observer = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]  # it makes the call, too


class Unwatchable(Exception):
    """The name leads to nothing that can be watched."""


class Target:
    """A function that is named as MODULE:FUNCTION.

    It is watched as soon as the suite imports it. Importing it sooner would go wrong where a conftest.py prepares that.
    """

    def __init__(self, name: str, folder: Path, observer: Observer, patch: pytest.MonkeyPatch) -> None:
        self.module, _, self.attribute = name.rpartition(":")
        self._folder, self._observer, self._patch = folder, observer, patch
        self._watched: list[object] = []  # a file may be loaded more than once

    @cached_property
    def _file(self) -> Path | None:
        return self._folder / self.module if self.module.endswith(".py") else None

    def is_in(self, module: str, file: object) -> bool:
        if not self._file:
            return module == self.module
        if not (isinstance(file, str) and os.path.normcase(file).endswith(os.path.normcase(self._file.name))):
            return False
        return Path(file).resolve() == self._file.resolve()

    def loaded_modules(self) -> list[ModuleType]:
        if not self._file:
            return [module] if (module := sys.modules.get(self.module)) else []
        return [module for name, module in _modules() if self.is_in(name, vars(module).get("__file__"))]

    def offer(self, module: ModuleType) -> None:
        """Watch the function if the module has it by now. `require` says what is wrong otherwise."""
        with suppress(Exception):
            self._attach(module)

    def require(self) -> None:
        """Import the module unless the suite has. Raises Unwatchable."""
        try:
            for module in self.loaded_modules() or [self._imported()]:
                self._attach(module)
        except Unwatchable:
            raise
        except (Exception, SystemExit) as error:
            raise Unwatchable(f"importing it raises {type(error).__name__}: {error}") from None

    def _imported(self) -> ModuleType:
        from ...subjects.loading import load_module

        if not self._file:
            sys.path.append(str(self._folder))
            return importlib.import_module(self.module)
        if not self._file.is_file():
            raise Unwatchable(f"{self._file} does not exist")
        return load_module(str(self._file))

    def _attach(self, module: ModuleType) -> None:
        path, _, last = self.attribute.rpartition(".")
        try:
            owner = attrgetter(path)(module) if path else module
            found = getattr(owner, last)
        except AttributeError:
            raise Unwatchable(f"{self.module} has no {self.attribute}") from None
        function, concerns = _function_of(owner, last, found)
        if any(function is each for each in self._watched):
            return

        def route(original: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            __tracebackhide__ = True
            return self._observer(original, args, kwargs) if concerns(args) else original(*args, **kwargs)

        if isinstance(function, FunctionType):
            _swap_code(function, route, self._patch)
        else:
            function = _rebind(owner, last, route, self._patch)
        self._watched.append(function)


def watch_imports(targets: Iterable[Target], patch: pytest.MonkeyPatch) -> None:
    """Offer each target its module whenever that is loaded from source: by import, by reload, or by its path."""
    initialize = SourceFileLoader.__init__

    def prepare(loader: SourceFileLoader, fullname: str, path: str) -> None:
        initialize(loader, fullname, path)
        if waiting := [target for target in targets if target.is_in(fullname, os.fspath(path))]:
            vars(loader)["exec_module"] = partial(execute, loader, waiting)

    def execute(loader: SourceFileLoader, waiting: list[Target], module: ModuleType) -> None:
        __tracebackhide__ = True
        type(loader).exec_module(loader, module)
        for target in waiting:
            target.offer(module)

    patch.setattr(SourceFileLoader, "__init__", prepare)


def _modules() -> list[tuple[str, ModuleType]]:
    """Lazy modules are left out, since any look at one would load it."""
    return [(name, module) for name, module in [*sys.modules.items()] if type(module) is ModuleType]


def _function_of(owner: object, name: str, found: Any) -> tuple[Any, Callable[[tuple[Any, ...]], bool]]:
    """The function behind a name, and which of its calls are meant. A method may serve other classes and objects."""
    if isinstance(found, type):
        raise Unwatchable("it is a class; name one of its methods, as in MODULE:Class.method")
    if not callable(found):
        raise Unwatchable(f"it is a {type(found).__name__}, and no function")
    if isinstance(type(found).__call__, FunctionType):
        found = MethodType(type(found).__call__, found)
    if inspect.iscoroutinefunction(found) or inspect.isgeneratorfunction(found):
        raise Unwatchable("it is a coroutine or a generator; name the plain function that it calls")
    if isinstance(found, MethodType) and isinstance(bound := found.__self__, type):
        return found.__func__, lambda args: issubclass(args[0], bound)
    if isinstance(found, MethodType):
        return found.__func__, lambda args: args[0] is bound
    if isinstance(owner, type) and not isinstance(inspect.getattr_static(owner, name), staticmethod):
        return found, lambda args: not args or isinstance(args[0], owner)
    return found, lambda _: True


def _swap_code(function: FunctionType, route: Observer, patch: pytest.MonkeyPatch) -> None:
    code = function.__code__
    original = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    original.__kwdefaults__, original.__qualname__ = function.__kwdefaults__, function.__qualname__
    original.__annotations__ = function.__annotations__
    vars(original).update(vars(function))
    # The new code must have as many free variables as the old. It reaches `route` as a constant, not by any name.
    free = ", ".join(f"free{n}" for n in range(len(code.co_freevars)))
    source = f"""def outer({free}):
        def watched(*args, **kwargs):
            __tracebackhide__ = True
            route = "route"
            return route(args, kwargs)
            [{free}]
        return watched.__code__"""
    scope: dict[str, Any] = {}
    exec(compile(source, "<fusecheck-watch>", "exec"), scope)
    stub = scope["outer"](*code.co_freevars)
    constants = tuple(partial(route, original) if each == "route" else each for each in stub.co_consts)
    patch.setattr(function, "__code__", stub.replace(co_consts=constants))
    patch.setattr(function, "__wrapped__", original, raising=False)  # for `inspect.signature`


def _rebind(owner: object, name: str, route: Observer, patch: pytest.MonkeyPatch) -> object:
    """A compiled function or a `partial` has no code to swap. So replace it in every module that has imported it."""
    original = getattr(owner, name)

    @wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return route(original, args, kwargs)

    stored = inspect.getattr_static(owner, name, None)
    is_static = isinstance(owner, type) and (isinstance(stored, staticmethod) or not hasattr(stored, "__get__"))
    try:
        patch.setattr(owner, name, staticmethod(watched) if is_static else watched)
    except (TypeError, AttributeError):
        raise Unwatchable("its class cannot be changed; name a function that calls it") from None
    for _, module in _modules():
        for alias in [alias for alias, value in [*vars(module).items()] if value is original]:
            patch.setattr(module, alias, watched)
    return watched
