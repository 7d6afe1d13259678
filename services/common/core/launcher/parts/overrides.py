"""Applies a recipe's overrides to the settings that the image's MaxText knows."""

from __future__ import annotations

import ast
import fnmatch
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from .plan import Failure


def config_folders(arguments: list[str]) -> list[Path]:
    """Where the program's package may keep its configuration, found without importing it."""
    if arguments[0] == "-m":
        top, *inner = arguments[1].split(".")
        spec = importlib.util.find_spec(top)
        programs = [Path(root, *inner) for root in spec and spec.submodule_search_locations or []]
    else:
        programs = [Path(arguments[0]).resolve()]
    # For a while the code was in `MaxText` and the configuration in `maxtext` beside it.
    packages = [folder for program in programs for folder in program.parents if folder.name.lower() == "maxtext"]
    folders = [folder / "configs" for package in packages for folder in (package, package.with_name("maxtext"))]
    return [folder for folder in folders if (folder / "base.yml").is_file()]


def yaml_settings(folders: list[Path]) -> dict[str, str]:
    """The keys of the trainer's configuration file and of those that it extends, with the first word of each value."""
    given = sys.argv[1] if sys.argv[1:] and sys.argv[1].endswith((".yml", ".yaml")) else None
    candidates = [Path(given), Path("src", given)] if given else []
    candidates += [folder / (given or "base.yml").rpartition("configs/")[2] for folder in folders]
    settings: dict[str, str] = {}
    seen: set[Path] = set()
    while file := next((path for path in candidates if path.is_file() and path.resolve() not in seen), None):
        seen.add(file.resolve())
        entries = dict(re.findall(r"""(?m)^["']?(\w+)["']?[ \t]*:[ \t]*([^\s#]*)""", file.read_text("utf-8-sig")))
        parent = entries.pop("base_config", "").strip("\"'")
        settings = {**entries, **settings}
        candidates = [folder / parent for folder in (file.parent, *folders)] if parent else []
    return settings


def declared_keys(folders: list[Path]) -> set[str]:
    """The keys that newer versions declare in code. They are valid as arguments, but no variable reaches them."""
    schemas = [ast.parse(file.read_bytes()) for folder in folders if (file := folder / "types.py").is_file()]
    classes = (node for schema in schemas for node in schema.body if isinstance(node, ast.ClassDef))
    fields = (node.target for each in classes for node in each.body if isinstance(node, ast.AnnAssign))
    return {field.id for field in fields if isinstance(field, ast.Name)}


def override(arguments: list[str], overrides: dict[str, Any]) -> None:
    """Exports the overrides that the image knows, and fails where the source's own settings would have."""
    prefix, values, removed = overrides["env_prefix"], overrides["values"], overrides["removed"]
    folders = config_folders(arguments)
    settings = yaml_settings(folders)
    for key in removed:
        if settings and key not in settings and key not in declared_keys(folders):
            raise Failure(f"the job passes {key}, which is not a setting of the trainer in this image")
        if prefix + key.upper() in os.environ:
            raise Failure(f"the job gives {key} both as an argument and as {prefix}{key.upper()}")
    for key in overrides["added"]:
        os.environ.pop(prefix + key.upper(), None)
    # A null is off already, and the trainer refuses a variable for it: it takes the type from the file.
    keys = {key for key, value in settings.items() if value not in ("", "~", "null")} if settings else set(removed)
    for key in keys - {argument.partition("=")[0] for argument in sys.argv[1:]}:
        patterns = [key] if key in values else [pattern for pattern in values if fnmatch.fnmatchcase(key, pattern)]
        if patterns:
            os.environ[prefix + key.upper()] = values[patterns[0]]
