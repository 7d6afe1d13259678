"""Prints the evidence."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from typing import Any

from .checks import new_report, worst
from .plan import Report

FAILED = 86


@functools.cache
def channel() -> tuple[int, dict[str, Any]]:
    """Standard output, and the fields of every line, as they were before the workload could change them.

    The evidence names a first line, so that a log that has lost its start to rotation is not taken for a whole one.
    """
    output, start = os.dup(1), os.urandom(8).hex()
    os.write(output, f"\nPREFLIGHT_START {start}\n".encode())
    return output, {"v": 1, "nonce": os.environ.get("PREFLIGHT_NONCE", ""), "start": start}


def publish(reports: list[Report]) -> None:
    """Prints the evidence, and returns only if all of it is good."""
    output, heading = channel()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    for report in reports:
        if "error" in report:
            report.update(ok=False, error=report["error"][:300])
        line = json.dumps({**heading, **report}, separators=(",", ":"))
        os.write(output, f"\nPREFLIGHT_EVIDENCE {line}\n".encode())
    if not worst(reports)["ok"]:
        # Exit handlers would wait for peers that may be stuck.
        os._exit(FAILED)


def give_up(reason: str) -> None:
    """Ends a run that can prove nothing about the job, for better or worse."""
    publish([{**new_report("harness"), "error": reason}])
