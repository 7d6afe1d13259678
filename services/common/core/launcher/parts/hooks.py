"""Reaches into the workload without changing what it imports."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from .plan import LAUNCHER


def after_import(name: str, action: Callable[[Any], object]) -> None:
    """Calls `action` with a module once the workload has imported it. To import it sooner would change the job."""

    class Finder:
        busy = False

        def find_spec(self, wanted: str, path: object = None, target: object = None) -> Any:
            if wanted != name or self.busy:
                return None
            self.busy = True
            try:
                specs = (finder.find_spec(name, path, target) for finder in finders())
                spec = next(filter(None, specs), None)
            finally:
                self.busy = False
            if spec is not None and spec.loader is not None:
                load = spec.loader.exec_module

                def load_then_act(module: types.ModuleType) -> None:
                    load(module)
                    if module.__name__ == name:
                        action(module)

                spec.loader.exec_module = load_then_act
            return spec

    def finders() -> list[Any]:
        return [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]

    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, Finder())


def intercept(module_name: str, name: str, around: Callable[..., Any]) -> None:
    """Turns each call of a module's function into `around(function, ...)`."""

    def replace(module: types.ModuleType) -> None:
        original = vars(module).get(name)
        if original is None:
            return
        wrapper = functools.wraps(original)(lambda *args, **kwargs: around(original, *args, **kwargs))
        for holder in list(sys.modules.values()):
            # Plain attribute access would wake lazy modules.
            if issubclass(type(holder), types.ModuleType):
                names = object.__getattribute__(holder, "__dict__")
                if names.get(name) is original:
                    names[name] = wrapper

    after_import(module_name, replace)


class Portable:
    """A function of this file with its first arguments, which another process unpickles by loading this file."""

    def __init__(self, function: Callable[..., Any], *args: object) -> None:
        self.name, self.args = function.__name__, args

    def __call__(self, *args: object) -> Any:
        return globals()[self.name](*self.args, *args)

    def __reduce__(self) -> tuple[Any, ...]:
        load = "__import__('functools').partial(__import__('runpy').run_path(path)[name], *args)"
        return eval, (load, {"path": str(LAUNCHER), "name": self.name, "args": self.args})
