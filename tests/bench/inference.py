"""Times a group of plans and their peers in the same turns, and the start of a process."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import Case
from measure import CommandError, Context, Result, check_agreement, format_duration
from models import Model, compile_plan
from onnx_graph import list_operators
from peers import SHEARS, Contender, Engine, Worker

SPIN_WAIT_SECONDS = 0.15
# Relative L2 errors above which a result is wrong. Some peers' int8 kernels saturate, so their limit only
# detects a faulty conversion. A file in int8 has no limit: some trained models amplify rounding on noise.
MAX_FLOAT32_ERROR, MAX_INT8_ERROR, MAX_PEER_INT8_ERROR = 2e-3, 0.25, 0.9


@dataclass
class Measurement:
    contender: Contender
    error: float = math.nan
    seconds: float = math.inf
    failure: str = ""

    def format_error(self) -> str:
        return f"{100 * self.error:.3g}%" if self.contender.is_int8 else f"{self.error:.1e}"

    def check_error(self) -> None:
        if not self.contender.is_int8:
            limit = MAX_FLOAT32_ERROR
        elif isinstance(self.contender.model.network, Path):
            limit = math.inf
        else:
            limit = MAX_INT8_ERROR if self.contender.engine == SHEARS else MAX_PEER_INT8_ERROR
        if not self.error <= limit:
            self.failure = f"wrong result, with a relative error of {self.error:.2g}"


def create_overhead_contender(engine: Engine) -> Contender:
    return Contender(engine, Model("trivial"), engine.formats[0])


def measure_contenders(
    context: Context, contenders: list[Contender], isa: str, case: Case
) -> dict[Contender, Measurement]:
    """`case` gives the thread count and the state of the caches."""
    overheads = {
        x.engine: create_overhead_contender(x.engine) for x in contenders if x.engine.has_call_overhead
    }
    measurements = {contender: Measurement(contender) for contender in [*contenders, *overheads.values()]}
    for model in dict.fromkeys(contender.model for contender in measurements):
        with suppress(CommandError):  # each of its contenders reports the failure
            model.prepare(context)
    workers: dict[Contender, Worker] = {}
    with ExitStack() as stack:

        def start_worker(measurement: Measurement) -> None:
            try:
                worker = Worker(context, measurement.contender, isa, case.thread_count, case.is_cold)
            except CommandError as error:
                measurement.failure = str(error)
                return
            stack.callback(worker.close)
            workers[measurement.contender], measurement.error = worker, worker.error
            measurement.check_error()

        with ThreadPoolExecutor(os.cpu_count()) as executor:
            list(executor.map(start_worker, measurements.values()))
        pause_seconds = SPIN_WAIT_SECONDS if case.thread_count > 1 else 0
        times = context.time_interleaved(*workers.values(), pause_seconds=pause_seconds)
    seconds = dict(zip(workers, times, strict=True))
    for contender in seconds.keys() - overheads.values():
        overhead = seconds.get(overheads[contender.engine], 0) if contender.engine in overheads else 0
        measurements[contender].seconds = seconds[contender] - overhead
    return {contender: measurements[contender] for contender in contenders}


def find_fastest(measurements: list[Measurement]) -> Measurement | None:
    return min((x for x in measurements if not x.failure), key=lambda x: x.seconds, default=None)


def create_result(case: Case, isa: str, plans: list[Measurement], peers: list[Measurement]) -> Result:
    plan, peer, notes = find_fastest(plans), find_fastest(peers), []
    if plan and plan.contender.is_int8:
        notes.append(f"{plan.contender.form.replace('-', ' ')}: error {plan.format_error()}")
        if int8_peer := find_fastest([x for x in peers if x.contender.is_int8]):
            notes.append(
                f"{'peer' if int8_peer is peer else int8_peer.contender.title}: {int8_peer.format_error()}"
            )
    notes += [f"{x.contender.title} fails: {x.failure}" for x in plans if x.failure]
    # A peer is missing if it runs the model in no form of the row's precision.
    peers = [x for x in peers if x.contender.form.endswith(case.precision)]
    present = {x.contender.engine for x in peers if not x.failure}
    missing = {x.contender.engine.title: x.failure for x in peers if x.contender.engine not in present}
    notes += [f"{title} is missing: {reason}" for title, reason in sorted(missing.items())]
    # A file may be beyond what shears loads, but no plan may compute a wrong result.
    is_file = isinstance(case.model.network, Path)
    return Result(
        case.work,
        peer.contender.title if peer else "",
        peer.seconds if peer else math.nan,
        plan.seconds if plan else math.nan,
        dict(zip(("avx512", "avx2"), case.targets, strict=True)).get(isa, 0),
        "; ".join(notes),
        case.curve,
        case.in_table,
        has_failed=any(x.failure and (math.isfinite(x.seconds) or not is_file) for x in plans),
    )


def measure_group(context: Context, cases: list[Case], isa: str) -> Iterator[Result]:
    network = cases[0].model.network
    has_convolution = "Conv" in list_operators(
        network if isinstance(network, Path) else Model(network).prepare(context)
    )
    plans = [case.list_plans(has_convolution) for case in cases]
    peers = [
        [x for x in case.list_peers(has_convolution) if x.engine.name in context.peers] for case in cases
    ]
    contenders = list(dict.fromkeys(contender for entries in plans + peers for contender in entries))
    measurements = measure_contenders(context, contenders, isa, cases[0])
    for contender, measurement in measurements.items():
        if context.is_verbose:
            path = contender.model.get_directory(context).relative_to(context.cache) / contender.file_name
            figures = f"{format_duration(measurement.seconds):>9}  error {measurement.format_error()}"
            print(
                f"  {contender.engine.title:13}{path!s:50} {measurement.failure or figures}", file=sys.stderr
            )
    for case, *sides in zip(cases, plans, peers, strict=True):
        result = create_result(case, isa, *([measurements[x] for x in side] for side in sides))
        if isa != context.native_isa:
            result.work += f", {isa} kernels"
        yield result


FIRST_RUN = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
print(session.run(None, {session.get_inputs()[0].name: numpy.ones((1, 784), "float32")})[0][0, 0], flush=True)
print(open("/proc/self/status").read())
"""


class StartupTimer:
    """Times a program up to its first line, which is a result."""

    def __init__(self, *command: object) -> None:
        self.command, self.result, self.peak = [str(argument) for argument in command], np.zeros(1), 0.0

    def __call__(self, _: int) -> float:
        start = time.perf_counter()
        with subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            line = process.stdout.readline()
            seconds = time.perf_counter() - start
            self.result = np.array(float(line))
            self.peak = int(process.stdout.read().split("VmHWM:")[1].split()[0]) / 1024
        return seconds


def measure_startup(context: Context) -> Iterator[Result]:
    model = Model("mlp").prepare(context)
    peer = StartupTimer(sys.executable, "-c", FIRST_RUN, model)
    host = StartupTimer(
        context.build / "tests/bench/bench_first_run",
        compile_plan(context, model, "float32"),
    )
    peer_seconds, seconds = context.time_interleaved(peer, host)
    check_agreement(host.result, peer.result)
    work = "Process start to the dense MLP's first result (target: 10 ms, 10 MiB)"
    yield Result(
        work,
        "ONNX Runtime from Python",
        peer_seconds,
        seconds,
        notes=f"{host.peak:.1f} MiB; peer {peer.peak:.0f} MiB",
    )
