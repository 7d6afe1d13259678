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
import sys
import tempfile
import time
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

LAUNCHER = Path(os.path.abspath(__file__))
HARNESS = str(LAUNCHER.with_name("harness.py"))
PLAN: dict[str, Any] = json.loads(LAUNCHER.with_name("plan.json").read_bytes())
SCRATCH = "/tmp/preflight"
FAILED = 86
MATRIX_SIZE = 256
RELEASE_SECONDS = 60
RAY_PROBE_PORT = 29617
TPU_KINDS = {"v4": "TPU v4", "v5litepod": "TPU v5 lite", "v5p": "TPU v5", "v6e": "TPU v6 lite", "tpu7x": "TPU7x"}

Report = dict[str, Any]


class Failure(Exception):
    """A check that did not hold. The stage decides who is blamed, and by default is the one in progress."""

    def __init__(self, message: str, stage: str | None = None) -> None:
        super().__init__(message)
        self.stage = stage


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


# Probes. Each fills in a report as it goes, so that a failure shows how far it came.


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


def jax_platform(device: Any) -> str:
    """The platform of the chip itself, which Pathways hides behind its own name."""
    if device.platform in ("proxy", "pathways") and device.device_kind.upper().startswith("TPU"):
        return "tpu"
    return str(device.platform)


def jax_started() -> bool:
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def probe_jax(report: Report, salt: int) -> None:
    # A new thread is free of whatever mesh, default device or transfer guard the workload left in force.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(probe_jax_here, report, salt).result()


def probe_jax_here(report: Report, salt: int) -> None:
    import jax
    import numpy

    devices = jax.devices()
    pathways = PLAN["mode"] == "pathways"
    local, index, count = (
        (devices, 0, 1) if pathways else (jax.local_devices(), jax.process_index(), jax.process_count())
    )
    describe(report, jax_platform(local[0]), [device.device_kind for device in local], len(devices), index, count)

    def sharding(over: list[Any], *axes: str) -> Any:
        return jax.sharding.NamedSharding(
            jax.sharding.Mesh(numpy.array(over), ("all",)), jax.sharding.PartitionSpec(*axes)
        )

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
            product, seconds = timed(functools.partial(lambda x: square(x).block_until_ready(), placed))
            results += [(numpy.array_equal(each, factor @ factor), seconds) for each in shards(product)]
        check_products(report, results)


def check_torch(report: Report, salt: int, places: list[Callable[[Any], Any]], combine: Callable[[Any], Any]) -> None:
    """Each of `places` moves a tensor to one local device, and `combine` sums a tensor over all processes."""
    import torch

    def all_reduce() -> list[int]:
        first = report["process_index"] * len(places) + 1 + salt
        terms = [place(torch.tensor([first + index], dtype=torch.int32)) for index, place in enumerate(places)]
        total = combine(sum(places[0](term) for term in terms))
        return [int(place(total)) for place in places]

    check_sum(report, salt, all_reduce)
    report["stage"] = "matmul"
    factor = torch.tensor(matrix(), dtype=torch.float32, device="cpu")
    results = []
    for place in places:
        placed = place(factor)
        product, seconds = timed(functools.partial(lambda x: (x @ x).cpu(), placed))
        results.append((torch.equal(product, factor @ factor), seconds))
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
    if ranks > PLAN["processes"] and "host" not in report:
        # The ranks that run without a launcher would never answer.
        raise Failure(f"the workload started {ranks} ranks by itself; start them with torchrun", "harness")
    local = list(range(torch.cuda.device_count()))
    if ranks == PLAN["global_devices"] or PLAN["local_devices"] == 1:
        # Each rank sees all of its host's GPUs, and need not have made its own the current one.
        current = torch.cuda.current_device()
        local = [max(local, key=lambda gpu: (torch.cuda.max_memory_allocated(gpu), gpu == current))]
    describe(report, "gpu", [torch.cuda.get_device_name(gpu) for gpu in local], ranks * len(local), rank, ranks)
    torch.cuda.set_device(local[0])
    # NCCL allocates outside PyTorch's cache, which training may have filled.
    torch.cuda.empty_cache()

    def combine(total: Any) -> Any:
        if dist.is_initialized():
            dist.all_reduce(total)
        return total

    check_torch(report, salt, [functools.partial(torch.Tensor.cuda, device=gpu) for gpu in local], combine)
    if joins:
        dist.destroy_process_group()


def xla_platform() -> str | None:
    """The platform on which PyTorch/XLA has started, if it has."""
    binding = sys.modules.get("_XLAC")
    if binding is None or not getattr(binding, "_xla_runtime_is_initialized", bool)():
        return None
    return str(sys.modules["torch_xla.runtime"].device_type()).lower().replace("cuda", "gpu")


def probe_xla(report: Report, salt: int) -> None:
    import torch
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.distributed.spmd as xs
    import torch_xla.runtime as xr

    platform, device, total = str(xla_platform()), torch_xla.device(), xr.global_runtime_device_count()
    if hasattr(xm, "xla_device_kind") and not xr.is_spmd():
        kind = xm.xla_device_kind(device)
    else:
        # The runtime will not say under SPMD, or before version 2.6, so this is the host's word.
        kind = importlib.import_module("torch_xla._internal.tpu").get_tpu_type() if platform == "tpu" else platform
    kinds = [TPU_KINDS.get(kind, kind)] * xr.addressable_runtime_device_count()
    if xr.is_spmd():
        describe(report, platform, kinds, total, xr.process_index(), xr.process_count())
        mesh = xs.Mesh(list(range(total)), (total,), ("all",))
        terms = torch.arange(1 + salt, 1 + salt + total, dtype=torch.int32, device="cpu").to(device)
        xs.mark_sharding(terms, mesh, ("all",))
        check_sum(report, salt, lambda: [int(terms.sum())])
        report["stage"] = "matmul"
        factor = torch.tensor(matrix(), dtype=torch.float32, device="cpu")
        copies = factor.to(device).repeat(total, 1, 1)
        xs.mark_sharding(copies, mesh, ("all", None, None))
        check_products(report, [timed(lambda: bool((copies @ copies == (factor @ factor).to(device)).all()))])
    elif xr.world_size() > 1:
        describe(report, platform, kinds[:1], xr.world_size(), xr.global_ordinal(), xr.world_size())
        if "host" in report:
            # A host's ordinals need not be consecutive.
            report["host"] = xr.host_index()
        check_torch(report, salt, [lambda x: x.to(device)], lambda x: xm.all_reduce(xm.REDUCE_SUM, x))
    else:
        describe(report, platform, kinds, len(kinds), 0, 1)
        names = xm.get_xla_supported_devices()
        check_torch(report, salt, [functools.partial(lambda to, x: x.cpu().to(to), to) for to in names], lambda x: x)


def started_runtime() -> tuple[Callable[[Report, int], None] | None, bool]:
    """The probe for the runtime that the workload has started, and whether that is on the accelerator."""
    started = [(probe_xla, platform)] if (platform := xla_platform()) else []
    started += [(probe_jax, jax_platform(sys.modules["jax"].devices()[0]))] if jax_started() else []
    started += [(probe_cuda, "gpu")] if cuda_started() else []
    choices = [(runtime, platform == PLAN["platform"]) for runtime, platform in started]
    return max(choices, key=lambda choice: choice[1], default=(None, False))


def probe(report: Report) -> Report:
    with recording(report):
        runtime, report["engaged"] = started_runtime()
        if runtime is None:
            raise Failure(
                f"the workload ended without starting JAX or PyTorch on a {PLAN['platform'].upper()}", "platform"
            )
        runtime(report, run_salt())
    return report


def run_salt() -> int:
    return int(os.environ.get("PREFLIGHT_SALT") or 0)


def worst(reports: list[Report]) -> Report:
    return min(reports, key=lambda report: report["ok"])


# Following a workload, into the processes that it spawns


def fell_back_to_cpu() -> bool:
    """Whether JAX found no TPU. PyTorch/XLA and Ray's driver may use JAX on the CPU by design."""
    only_jax = (PLAN["platform"], PLAN["mode"]) == ("tpu", "direct") and "torch_xla" not in sys.modules
    return only_jax and jax_started() and not started_runtime()[1]


def run_to_end(run: Callable[[], object]) -> None:
    """Returns only if the program succeeds, and only in the process that started it."""
    process = os.getpid()
    try:
        run()
    except SystemExit as ending:
        if not succeeded(ending):
            raise
    except Exception as error:
        if traceback.extract_tb(error.__traceback__)[-1].filename == HARNESS:
            traceback.print_exc()
            give_up(f"{type(error).__name__}: {error}")
        if fell_back_to_cpu():
            # Whatever then broke, such as a mesh with too few devices, is not the cause.
            publish([probe(new_report())])
        raise
    if os.getpid() != process:
        sys.exit(0)


def follow(run: Callable[[], object], blank: Report) -> list[Report]:
    """Runs a workload, and probes its runtime just before the workload shuts that down, if it does."""
    reports: list[Report] = []
    follower: int | None = os.getpid()

    def before_shutdown(shut_down: Callable[..., object], *args: object, **kwargs: object) -> object:
        nonlocal follower
        group = args[0] if args else kwargs.get("group")
        whole = group is None or group is sys.modules["torch.distributed"].group.WORLD
        # A rank that is unwinding from a crash would wait for peers that never come.
        if follower == os.getpid() and whole and succeeded(sys.exc_info()[1]) and started_runtime()[1]:
            follower = None
            reports.append(probe(dict(blank)))
            follower = os.getpid()
        return shut_down(*args, **kwargs)

    intercept("jax._src.distributed", "shutdown", before_shutdown)
    intercept("torch.distributed.distributed_c10d", "destroy_process_group", before_shutdown)
    try:
        run_to_end(run)
    finally:
        follower = None
    return reports


def run_spawned(folder: str, work: Callable[..., object], *args: object) -> None:
    """Runs in each process that `torch.multiprocessing` or PyTorch/XLA spawns, and leaves its report in `folder`."""
    blank = {**new_report(), "host": None}
    reports = follow(lambda: work(*args), blank)
    if reports or started_runtime()[0]:
        report = worst(reports or [probe(blank)])
        Path(folder, os.urandom(8).hex()).write_text(json.dumps(report))


def merge(reports: list[Report]) -> Report:
    """One report for a host, from those of the processes that each drove some of its devices."""
    merged = dict(worst(reports))
    host = merged.pop("host")
    if merged["ok"]:
        # A workload may spawn several times.
        parts = [report for _, report in sorted({report["process_index"]: report for report in reports}.items())]
        merged["process_index"] = parts[0]["process_index"] // len(parts) if host is None else host
        merged["process_count"] //= len(parts)
        merged["local_devices"] = sum(part["local_devices"] for part in parts)
        merged["device_kind"] = sorted({kind for part in parts for kind in part["device_kind"]})
        for key in ("matmul_ok", "matmul_seconds"):
            merged[key] = [value for part in parts for value in part.get(key, [])]
    return merged


def run_here(run: Callable[[], object]) -> list[Report]:
    folders: list[str] = []

    def spawn_followed(spawn: Callable[..., object], fn: object, *args: object, **kwargs: object) -> object:
        folders.append(tempfile.mkdtemp(dir=SCRATCH if os.path.isdir(SCRATCH) else None))
        return spawn(Portable(run_spawned, folders[-1], fn), *args, **kwargs)

    intercept("torch.multiprocessing.spawn", "start_processes", spawn_followed)
    intercept("torch_xla._internal.pjrt", "spawn", spawn_followed)
    reports = follow(run, new_report())
    if spawned := [json.loads(file.read_bytes()) for folder in folders for file in Path(folder).iterdir()]:
        reports.append(merge(spawned))
    return [worst(reports or [probe(new_report())])]


# Ray. The driver has no accelerator: its workers note each use of one, and a second job then probes their hosts.


def note_use(token: str, own_hook: Any) -> None:
    """Runs as each Ray worker of the workload starts."""
    import ray
    from ray.experimental.internal_kv import _internal_kv_put

    @functools.cache
    def note(runtime: str) -> None:
        _internal_kv_put(f"{token} {ray.get_runtime_context().get_node_id()} {os.getpid()} {runtime}", "used")

    def start_jax(start: Callable[[], dict[str, Any]]) -> object:
        clients = start()
        if any(jax_platform(client.local_devices()[0]) == PLAN["platform"] for client in clients.values()):
            note("jax")
        return clients

    def start_cuda(start: Callable[[], None]) -> None:
        start()
        if cuda_started():
            note("cuda")

    intercept("jax._src.xla_bridge", "backends", start_jax)
    intercept("torch.cuda", "_lazy_init", start_cuda)
    if own_hook:
        (pkgutil.resolve_name(own_hook) if isinstance(own_hook, str) else own_hook)()


def probe_ray_host(runtime: str, salt: int, leader: str, index: int, holders: list[str]) -> Report:
    report = {**new_report(), "engaged": True}
    # A TPU has one owner at a time, and Ray takes a moment to end a finished job's workers.
    deadline = time.monotonic() + RELEASE_SECONDS
    while any(Path("/proc", holder, "exe").exists() for holder in holders) and time.monotonic() < deadline:
        time.sleep(0.1)
    with recording(report):
        if runtime == "cuda":
            os.environ.update(MASTER_ADDR=leader, MASTER_PORT=str(RAY_PROBE_PORT))
            os.environ.update(RANK=str(index), WORLD_SIZE=str(PLAN["processes"]))
            probe_cuda(report, salt)
        else:
            import jax

            if PLAN["processes"] > 1:
                jax.distributed.initialize(f"{leader}:{RAY_PROBE_PORT}", PLAN["processes"], index)
            probe_jax(report, salt)
            # Together: the leader's exit would abort a host that is still at work.
            jax.distributed.shutdown()
    return report


def run_on_ray(run: Callable[[], object]) -> list[Report]:
    token = f"preflight-{os.urandom(8).hex()}"
    connections: list[Callable[[], object]] = []

    def connect_noting(connect: Callable[..., object], *args: object, **kwargs: Any) -> object:
        if "setup_hook" in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", ""):
            give_up("the job's runtime environment has a worker setup hook, and Ray allows only one")
        connections.append(functools.partial(connect, *args, **kwargs))
        environment = dict(kwargs.get("runtime_env") or {})
        # Ray adds the hook to these in place.
        environment["env_vars"] = dict(environment.get("env_vars") or {})
        hook = "worker_process_setup_hook"
        note = Portable(note_use, token, environment.get(hook))
        # Ray wants a plain function.
        environment[hook] = lambda: note()
        return connect(*args, **{**kwargs, "runtime_env": environment})

    intercept("ray._private.worker", "init", connect_noting)
    run_to_end(run)
    failed = new_report()
    with recording(failed):
        if not connections:
            raise Failure("the workload ended without connecting to Ray", "platform")
        return probe_ray_hosts(token, connections[0])
    return [failed]


def probe_ray_hosts(token: str, connect: Callable[[], object]) -> list[Report]:
    import ray
    from ray.experimental.internal_kv import _internal_kv_list
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Ending the workload's job ends its workers, which hold the devices.
    ray.shutdown()
    connect()
    resource = PLAN["platform"].upper()
    hosts = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    uses = [key.decode().split()[1:] for key in _internal_kv_list(token)]
    if len(hosts) != PLAN["processes"]:
        raise Failure(f"Ray has {len(hosts)} hosts with a {resource}, and the slice has {PLAN['processes']}")
    if idle := [host["NodeManagerHostname"] for host in hosts if not any(host["NodeID"] in use for use in uses)]:
        raise Failure(f"the workload never started JAX or PyTorch on the {resource}s of {', '.join(idle)}", "platform")

    runtime, leader = max(runtime for _, _, runtime in uses), hosts[0]["NodeManagerAddress"]
    pending = []
    for index, host in enumerate(hosts):
        chips = host["Resources"][resource]
        wants = {"num_gpus": chips} if resource == "GPU" else {"resources": {resource: chips}}
        place = NodeAffinitySchedulingStrategy(host["NodeID"], soft=False)
        task = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=place, **wants)(lambda work: work())
        holders = [process for node, process, _ in uses if node == host["NodeID"]]
        pending.append(task.remote(Portable(probe_ray_host, runtime, run_salt(), leader, index, holders)))
    reports: list[Report] = []
    # Once a host has failed, the others may wait for it forever.
    while pending and all(report["ok"] for report in reports):
        done, pending = ray.wait(pending)
        reports += ray.get(done)
    return reports


# Evidence


@functools.cache
def channel() -> tuple[int, str]:
    """Standard output and the nonce, as they were before the workload could change them."""
    return os.dup(1), os.environ.get("PREFLIGHT_NONCE", "")


def publish(reports: list[Report]) -> None:
    """Prints the evidence, and returns only if all of it is good."""
    output, nonce = channel()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    for report in reports:
        if "error" in report:
            report.update(ok=False, error=report["error"][:300])
        line = json.dumps({"v": 1, "nonce": nonce, **report}, separators=(",", ":"))
        os.write(output, f"\nPREFLIGHT_EVIDENCE {line}\n".encode())
    if not worst(reports)["ok"]:
        # Exit handlers would wait for peers that may be stuck.
        os._exit(FAILED)


def give_up(reason: str) -> None:
    """Ends a run that can prove nothing about the job, for better or worse."""
    publish([{**new_report("harness"), "error": reason}])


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
    mark_finished = mark_start()
    run = enter(arguments)
    if PLAN["overrides"]:
        prepare("config", lambda: override(arguments, PLAN["overrides"]))
    if PLAN["harness"]:
        prepare("harness", run_harness)
    publish(run_on_ray(run) if PLAN["mode"] == "ray" else run_here(run))
    mark_finished()


if __name__ == "__main__":
    main(sys.argv[1:])
