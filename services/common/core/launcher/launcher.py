"""Runs a trainer in this process, then probes the runtime that it trained on and prints one line of evidence.

    python3 launcher.py (-m MODULE | -c CODE | - | SCRIPT) [ARGUMENT...]

This runs in the workload's image: it needs Python 3.9, and imports no framework that the workload has not.
"""

from __future__ import annotations

import ast
import atexit
import builtins
import contextlib
import fnmatch
import functools
import importlib.machinery
import importlib.util
import json
import os
import pkgutil
import re
import runpy
import socket
import sys
import tempfile
import time
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

LAUNCHER = Path(os.path.abspath(__file__))
PLAN: dict[str, Any] = json.loads(LAUNCHER.with_name("plan.json").read_bytes())
FAILED = 86
MATRIX_SIZE = 256
RELEASE_SECONDS = 60

Report = dict[str, Any]


class Failure(Exception):
    """A check that did not hold."""


# Running the program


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
            print(f"{sys.executable}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", file=sys.stderr)
            sys.exit(2)
        sys.argv, folder, run = arguments, os.path.dirname(os.path.realpath(path)), lambda: execute(source, path)
    if adds_folder:
        sys.path.insert(0, folder)
    return run


def succeeded(error: BaseException | None) -> bool:
    return error is None or isinstance(error, SystemExit) and error.code in (0, None)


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
        self.__name__, self.args = function.__name__, args

    def __call__(self, *args: object) -> Any:
        return globals()[self.__name__](*self.args, *args)

    def __reduce__(self) -> tuple[Any, ...]:
        load = "__import__('functools').partial(__import__('runpy').run_path(path)[name], *args)"
        return eval, (load, {"path": str(LAUNCHER), "name": self.__name__, "args": self.args})


# MaxText's settings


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


def known_keys(arguments: list[str]) -> set[str]:
    """The settings that the image's trainer takes. Empty if its configuration cannot be found."""
    folders = config_folders(arguments)
    given = sys.argv[1] if sys.argv[1:] and sys.argv[1].endswith((".yml", ".yaml")) else None
    candidates = [Path(given), Path("src", given)] if given else []
    candidates += [folder / (given or "base.yml").rpartition("configs/")[2] for folder in folders]
    keys: set[str] = set()
    seen: set[Path] = set()
    while file := next((path.resolve() for path in candidates if path.is_file() and path.resolve() not in seen), None):
        seen.add(file)
        entries = dict(re.findall(r"""(?m)^["']?(\w+)["']?[ \t]*:[ \t]*["']?([^\s"'#]*)""", file.read_text("utf-8-sig")))
        parent = entries.pop("base_config", None)
        keys.update(entries)
        candidates = [folder / parent for folder in (file.parent, *folders)] if parent else []
    for schema in (folder / "types.py" for folder in folders[:1]):
        if schema.is_file():
            classes = (node for node in ast.parse(schema.read_bytes()).body if isinstance(node, ast.ClassDef))
            fields = (node.target for each in classes for node in each.body if isinstance(node, ast.AnnAssign))
            keys.update(field.id for field in fields if isinstance(field, ast.Name))
    return keys


def override(arguments: list[str], overrides: dict[str, Any]) -> None:
    """Exports the overrides that the image knows, and fails where the source's own settings would have."""
    prefix, values, removed = overrides["env_prefix"], overrides["values"], overrides["removed"]
    known = known_keys(arguments)
    for key in removed:
        if known and key not in known:
            raise Failure(f"the job passes {key}, which is not a setting of the trainer in this image")
        if prefix + key.upper() in os.environ:
            raise Failure(f"the job passes {key} both as an argument and as {prefix}{key.upper()}, which the trainer refuses")
    for key in overrides["added"]:
        os.environ.pop(prefix + key.upper(), None)
    given = {argument.partition("=")[0] for argument in sys.argv[1:]}
    for key in (known or set(removed)) - given:
        patterns = [key] if key in values else [pattern for pattern in values if fnmatch.fnmatchcase(key, pattern)]
        if patterns:
            os.environ[prefix + key.upper()] = values[patterns[0]]


# Probes. Each fills in a report as it goes, so that a failure shows how far it came.


def new_report(stage: str = "init") -> Report:
    return {"ok": False, "engaged": False, "stage": stage}


@contextlib.contextmanager
def recording(report: Report) -> Iterator[None]:
    """Puts an exception into the report."""
    try:
        yield
    except Failure as failure:
        report["error"] = str(failure)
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
        raise Failure(f"the runtime joined {total} devices, and the slice has {PLAN['global_devices']}")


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
    return [[(row * row + 7 * row * column + column) % 251 % 3 - 1 for column in range(MATRIX_SIZE)] for row in range(MATRIX_SIZE)]


def check_products(report: Report, results: list[tuple[bool, float]]) -> None:
    """Takes, for each local device, whether it squared the matrix correctly and how long that took."""
    # A Pathways controller has thousands of devices, and a line longer than a pipe's buffer can be torn.
    if len(results) <= 64:
        report.update(matmul_ok=[right for right, _ in results], matmul_seconds=[seconds for _, seconds in results])
    wrong = [index for index, (right, _) in enumerate(results) if not right]
    if wrong:
        raise Failure(f"local devices {wrong} multiplied two matrices wrongly")
    report.update(ok=True, stage="done")


def jax_platform(device: Any) -> str:
    """The platform of the chip itself, which Pathways hides behind its own name."""
    if device.platform in ("proxy", "pathways") and device.device_kind.upper().startswith("TPU"):
        return "tpu"
    return str(device.platform)


def jax_started() -> bool:
    return any(getattr(sys.modules.get(name), "_backends", None) for name in ("jax._src.xla_bridge", "jax._src.lib.xla_bridge"))


def probe_jax(report: Report, salt: int) -> None:
    # A new thread is free of whatever mesh, default device or transfer guard the workload left in force.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(probe_jax_here, report, salt).result()


def probe_jax_here(report: Report, salt: int) -> None:
    import jax
    import numpy

    devices = jax.devices()
    pathways = PLAN["mode"] == "pathways"
    local, index, count = (devices, 0, 1) if pathways else (jax.local_devices(), jax.process_index(), jax.process_count())
    describe(report, jax_platform(local[0]), [device.device_kind for device in local], len(devices), index, count)

    def sharding(over: list[Any], *axes: str) -> Any:
        return jax.sharding.NamedSharding(jax.sharding.Mesh(numpy.array(over), ("all",)), jax.sharding.PartitionSpec(*axes))

    def shards(array: Any) -> list[Any]:
        return [numpy.asarray(shard.data) for shard in array.addressable_shards]

    with jax.transfer_guard("allow"):
        report["stage"] = "allreduce"
        terms = numpy.arange(1 + salt, 1 + salt + len(devices), dtype="int32")
        spread = jax.make_array_from_callback(terms.shape, sharding(devices, "all"), lambda part: terms[part])
        add = jax.jit(lambda x: x.sum(), out_shardings=sharding(devices))
        check_sum(report, salt, lambda: [int(total) for total in shards(add(spread))])

        report["stage"] = "matmul"
        factor = numpy.array(matrix(), "float32")
        square = jax.jit(lambda x: x @ x)
        results = []
        # Each device compiles for itself, which would take minutes over a whole slice.
        for group in [local] if pathways else [[device] for device in local]:
            placed = jax.device_put(factor, sharding(group))
            product, seconds = timed(lambda x=placed: square(x).block_until_ready())  # type: ignore[misc]
            results += [(numpy.array_equal(each, factor @ factor), seconds) for each in shards(product)]
        check_products(report, results)


def check_torch_products(report: Report, places: Sequence[Callable[[Any], Any]]) -> None:
    """Each of `places` moves a tensor to one local device."""
    import torch

    report["stage"] = "matmul"
    factor = torch.tensor(matrix(), dtype=torch.float32, device="cpu")
    results = []
    for place in places:
        product, seconds = timed(lambda x=place(factor): (x @ x).cpu())  # type: ignore[misc]
        results.append((torch.equal(product.float(), (factor @ factor).float()), seconds))
    check_products(report, results)


def cuda_started() -> bool:
    return "torch.cuda" in sys.modules and bool(sys.modules["torch.cuda"].is_initialized())


def probe_cuda(report: Report, salt: int) -> None:
    import torch
    import torch.distributed as dist

    joins = not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", "1")) > 1
    if joins:
        dist.init_process_group("nccl" if dist.is_nccl_available() else "gloo")
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    if ranks > PLAN["processes"] and not report.get("spawned"):
        # The ranks that run without a launcher would never answer.
        raise Failure(f"the workload started {ranks} ranks by itself, and only {PLAN['processes']} can be probed; start it with torchrun")
    local = list(range(torch.cuda.device_count()))
    if ranks == PLAN["global_devices"] or PLAN["local_devices"] == 1:
        # Each rank sees all of its host's GPUs, and need not have made its own the current one.
        local = [max(local, key=lambda gpu: (torch.cuda.max_memory_allocated(gpu), gpu == torch.cuda.current_device()))]
    describe(report, "gpu", [torch.cuda.get_device_name(gpu) for gpu in local], ranks * len(local), rank, ranks)
    torch.cuda.set_device(local[0])

    def all_reduce() -> list[int]:
        terms = [torch.tensor([rank * len(local) + at + 1 + salt]).cuda(gpu) for at, gpu in enumerate(local)]
        total = torch.cat([term.cuda(local[0]) for term in terms]).sum(0, keepdim=True)
        if dist.is_initialized():
            dist.all_reduce(total)
        return [int(total.cuda(gpu)) for gpu in local]

    check_sum(report, salt, all_reduce)
    check_torch_products(report, [functools.partial(torch.Tensor.cuda, device=gpu) for gpu in local])
    if joins:
        dist.destroy_process_group()


def xla_started() -> bool:
    return "torch_xla" in sys.modules and bool(sys.modules["torch_xla"]._XLAC._xla_runtime_is_initialized())


def probe_xla(report: Report, salt: int) -> None:
    raise Failure("PyTorch/XLA")


def probe(report: Report) -> Report:
    """Probes the runtime that the workload started in this process."""
    with recording(report):
        salt = int(os.environ.get("PREFLIGHT_SALT") or 0)
        runtime = engaged_runtime()
        report["engaged"] = runtime is not None
        if runtime is None and not jax_started():
            raise Failure(f"the workload ended without having started JAX or PyTorch on a {PLAN['platform'].upper()}")
        (runtime or probe_jax)(report, salt)
    return report


def engaged_runtime() -> Callable[[Report, int], None] | None:
    """The probe for the runtime that has started on the accelerator, if one has."""
    if xla_started() and sys.modules["torch_xla.runtime"].device_type() != "CPU":
        return probe_xla
    if jax_started() and jax_platform(sys.modules["jax"].devices()[0]) == PLAN["platform"]:
        return probe_jax
    return probe_cuda if cuda_started() else None


# Following a workload


def follow(run: Callable[[], object], blank: Report) -> Report:
    """Runs a workload and probes its runtime: at the end, or just before the workload shuts that down."""
    process = os.getpid()
    early: list[Report] = []
    running = True

    def before_shutdown(shut_down: Callable[..., object], *args: object, **kwargs: object) -> object:
        group = args[0] if args else kwargs.get("group")
        whole = group is None or group is sys.modules["torch.distributed"].group.WORLD
        # A rank that is unwinding from a crash would wait for peers that never come.
        if running and whole and os.getpid() == process and succeeded(sys.exc_info()[1]) and engaged_runtime():
            early.append(probe(dict(blank)))
        return shut_down(*args, **kwargs)

    intercept("jax._src.distributed", "shutdown", lambda *args: before_shutdown(*args))
    intercept("torch.distributed.distributed_c10d", "destroy_process_group", before_shutdown)
    try:
        run()
    except SystemExit as ending:
        if not succeeded(ending):
            raise
    finally:
        running = False
    if os.getpid() != process:
        sys.exit(0)
    return min(early, key=lambda report: report["ok"]) if early else dict(blank)


def main(arguments: list[str]) -> None:
    if len(arguments) < (2 if arguments[:1] in (["-m"], ["-c"]) else 1):
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    # The workload may close or redirect its own.
    output = os.dup(1)
    process = os.getpid()
    passed = False
    marks = os.environ.get("PREFLIGHT_MARKS", "")
    if os.path.isdir(marks):
        name = os.urandom(8).hex()
        started = Path(marks, f"started.{name}")
        started.touch()
        # Registered first, so run last: a crash in the workload's exit handlers leaves the mark unfinished.
        atexit.register(lambda: passed and os.getpid() == process and started.rename(Path(marks, f"finished.{name}")))

    def publish(reports: list[Report]) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        for report in reports:
            if "error" in report:
                report["error"] = report["error"][:600]
            line = json.dumps({"v": 1, "nonce": nonce, **report}, separators=(",", ":"))
            os.write(output, f"\nPREFLIGHT_EVIDENCE {line}\n".encode())
        if not all(report["ok"] for report in reports):
            # Exit handlers would wait for peers that may be stuck.
            os._exit(FAILED)

    def prepare(stage: str, work: Callable[[], object]) -> None:
        report = new_report(stage)
        with recording(report):
            work()
        if "error" in report:
            publish([report])

    nonce = os.environ.get("PREFLIGHT_NONCE", "")
    run = enter(arguments)
    if PLAN["overrides"]:
        prepare("config", lambda: override(arguments, PLAN["overrides"]))
    if PLAN["harness"]:
        tools = {"steps": PLAN["steps"], "after_import": after_import, "intercept": intercept}
        prepare("harness", lambda: runpy.run_path(str(LAUNCHER.with_name("harness.py")), tools, "harness"))
    report = follow(run, new_report())
    publish([report if report["engaged"] else probe(report)])
    passed = True


if __name__ == "__main__":
    main(sys.argv[1:])
