"""Starts a program as the interpreter would."""

from __future__ import annotations

import builtins
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Callable
from pathlib import Path


def enter(arguments: list[str]) -> Callable[[], object]:
    """Sets up `sys.argv`, `sys.path` and `__main__` as `python3 ARGUMENTS` would, and returns what runs the program."""
    target = arguments[0]
    main = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = main
    # The interpreter's own way into a module. The public one puts `__main__` back too early for exit handlers.
    run_module = vars(runpy)["_run_module_as_main"]
    adds_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if adds_folder:
        del sys.path[0]

    def execute(source: str | bytes, name: str) -> None:
        exec(compile(source, name, "exec", dont_inherit=True), vars(main))

    run: Callable[[], object]
    if target == "-m":
        sys.argv, folder, run = ["-m", *arguments[2:]], os.getcwd(), lambda: run_module(arguments[1])
    elif target == "-c":
        sys.argv, folder, run = ["-c", *arguments[2:]], "", lambda: execute(arguments[1], "<string>")
    elif target == "-":
        main.__file__ = "<stdin>"
        sys.argv, folder, run = arguments, "", lambda: execute(sys.stdin.buffer.read(), "<stdin>")
    elif pkgutil.get_importer(target) is not None:
        adds_folder = True
        sys.argv, folder, run = arguments, os.path.abspath(target), lambda: run_module("__main__", False)
    else:
        path = main.__file__ = os.path.join(os.getcwd(), target)
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
        try:
            source = Path(path).read_bytes()
        except OSError as error:
            print(
                f"{sys.executable}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", file=sys.stderr
            )
            sys.exit(2)
        sys.argv, folder, run = arguments, os.path.dirname(os.path.realpath(path)), lambda: execute(source, path)
    if adds_folder:
        sys.path.insert(0, folder)
    return run


def succeeded(error: BaseException | None) -> bool:
    return error is None or isinstance(error, SystemExit) and error.code in (0, None)
