"""What the preflight asks of the launcher, and what its parts share."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

LAUNCHER = Path(os.path.abspath(__file__))
HARNESS = str(LAUNCHER.with_name("harness.py"))
PLAN: dict[str, Any] = json.loads(LAUNCHER.with_name("plan.json").read_bytes())
SCRATCH = "/tmp/preflight"
Report = dict[str, Any]


class Failure(Exception):
    """A check that did not hold. The stage decides who is blamed, and by default is the one in progress."""

    def __init__(self, message: str, stage: str | None = None) -> None:
        super().__init__(message)
        self.stage = stage
