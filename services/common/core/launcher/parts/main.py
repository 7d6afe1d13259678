"""Runs a trainer in this process, then probes the runtime that it trained on and prints one line of evidence.

    python3 launcher.py (-m MODULE | -c CODE | - | SCRIPT) [ARGUMENT...]

This runs in the workload's image: it needs Python 3.9, and imports no framework that the workload has not.
"""

from __future__ import annotations

import atexit
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

from .checks import new_report, recording
from .evidence import announce_failure, channel, give_up, publish, report_ignored_exceptions_whole
from .following import run_here
from .hooks import after_import, intercept
from .overrides import override
from .plan import HARNESS, PLAN, SCRATCH
from .program import enter, succeeded
from .ray_job import run_on_ray


def prepare(stage: str, work: Callable[[], object]) -> None:
    report = new_report(stage)
    with recording(report):
        work()
    if "error" in report:
        publish([report])


def run_harness() -> None:
    tools = {tool.__name__: tool for tool in (after_import, intercept, give_up)}
    runpy.run_path(HARNESS, {"steps": PLAN["steps"], "scratch": SCRATCH, **tools})


def mark_start() -> Callable[[], None]:
    """Tells guard.sh of this launcher. If the result is called, the mark turns to finished as the process exits."""
    marks, process, name = os.environ.get("PREFLIGHT_MARKS", ""), os.getpid(), os.urandom(8).hex()
    passed: list[bool] = []
    if os.path.isdir(marks):
        mark = Path(marks, f"started.{name}")
        mark.touch()
        # Registered first, so run last: an abort in the workload's exit handlers leaves the mark unfinished.
        atexit.register(lambda: passed and os.getpid() == process and mark.rename(Path(marks, f"finished.{name}")))
    return lambda: passed.append(True)


def main(arguments: list[str]) -> None:
    if len(arguments) < (2 if arguments[:1] in (["-m"], ["-c"]) else 1):
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    channel()
    report_ignored_exceptions_whole()
    mark_finished = mark_start()
    run = enter(arguments)
    if PLAN["overrides"]:
        prepare("config", lambda: override(arguments, PLAN["overrides"]))
    if PLAN["harness"]:
        prepare("harness", run_harness)
    process = os.getpid()
    try:
        publish(run_on_ray(run) if PLAN["mode"] == "ray" else run_here(run))
    except (Exception, SystemExit) as error:
        if os.getpid() == process and not succeeded(error):
            announce_failure(error)
        raise
    mark_finished()


if __name__ == "__main__":
    main(sys.argv[1:])
