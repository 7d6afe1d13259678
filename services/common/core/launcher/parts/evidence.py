"""Prints the evidence, and the other lines that the judge relies on."""

from __future__ import annotations

import atexit
import contextlib
import functools
import io
import json
import os
import sys
import threading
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


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def publish(reports: list[Report]) -> None:
    """Prints the evidence, and returns only if all of it is good."""
    output, heading = channel()
    flush()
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


def announce_failure(error: BaseException) -> None:
    """Says that the workload failed: after Python has said why, and before exit handlers wait for peers."""
    status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1

    def announce() -> None:
        flush()
        os.write(channel()[0], f"\nPREFLIGHT_FAILED {status}\n".encode())

    # Registered last, so run first. The hooks of `threading` also come before the wait for the workload's threads.
    getattr(threading, "_register_atexit", atexit.register)(announce)


def report_ignored_exceptions_whole() -> None:
    """Python reports such an exception in pieces. Mixed with another rank's, they would read as a crash."""
    # Late in its shutdown, Python has emptied the modules that these come from.
    system, report, new_text, write = vars(sys), sys.unraisablehook, io.StringIO, os.write

    def report_whole(ignored: sys.UnraisableHookArgs) -> None:
        text, errors = new_text(), system["stderr"]
        system["stderr"] = text
        try:
            report(ignored)
        finally:
            system["stderr"] = errors
        write(2, f"\n{text.getvalue()}".encode(errors="replace"))

    sys.unraisablehook = report_whole
