"""The checks that every probe makes. Each fills in a report as it goes, so that a failure shows how far it came."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .plan import PLAN, Failure, Report

MATRIX_SIZE = 256


def new_report(stage: str = "init") -> Report:
    return {"ok": False, "engaged": False, "stage": stage}


@contextlib.contextmanager
def recording(report: Report) -> Iterator[None]:
    """Puts an exception into the report."""
    try:
        yield
    except Failure as failure:
        report.update(error=str(failure), stage=failure.stage or report["stage"])
    except Exception as error:
        traceback.print_exc()
        report["error"] = f"{type(error).__name__}: {error}"


def describe(report: Report, platform: str, kinds: Sequence[str], total: int, index: int, count: int) -> None:
    """Records what the runtime sees. `kinds` has an entry for each local device."""
    report.update(stage="platform", platform=platform, device_kind=sorted(set(kinds)), local_devices=len(kinds))
    report.update(global_devices=total, process_index=index, process_count=count)
    if platform != PLAN["platform"]:
        raise Failure(f"the workload ran on {platform}, not on {PLAN['platform']}")
    if total != PLAN["global_devices"]:
        raise Failure(
            f"the runtime joined {total} devices of {PLAN['global_devices']}, {len(kinds)} of them here", "init"
        )


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the best time of several. The first run compiles."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, round(min(times), 6)


def check_sum(report: Report, salt: int, all_reduce: Callable[[], list[int]]) -> None:
    """Device i gives i + 1 + salt, and `all_reduce` returns what each local device got."""
    report["stage"] = "allreduce"
    sums, report["allreduce_seconds"] = timed(all_reduce)
    report["sum"] = sorted(set(sums))
    count = report["global_devices"]
    expected = count * (count + 1) // 2 + count * salt
    if report["sum"] != [expected]:
        raise Failure(f"the all-reduce gave {report['sum'][:8]}, not {expected}")


def matrix() -> list[list[int]]:
    """Entries in -1..1, so that every sum in its square is exact in bfloat16, whatever precision the workload chose."""
    return [[(i * i + 7 * i * j + j) % 251 % 3 - 1 for j in range(MATRIX_SIZE)] for i in range(MATRIX_SIZE)]


def check_products(report: Report, results: list[tuple[bool, float]]) -> None:
    """Takes, for each local device, whether it squared the matrix correctly and how long that took."""
    # A Pathways controller has thousands of devices, and a line longer than a pipe's buffer can be torn.
    if len(results) == report["local_devices"] <= 64:
        report.update(matmul_ok=[right for right, _ in results], matmul_seconds=[seconds for _, seconds in results])
    wrong = [index for index, (right, _) in enumerate(results) if not right]
    if wrong:
        raise Failure(f"local devices {wrong} multiplied two matrices wrongly")
    report.update(ok=True, stage="done")


def worst(reports: list[Report]) -> Report:
    return min(reports, key=lambda report: report["ok"])
