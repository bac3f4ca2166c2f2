"""The engines that are timed, the forms of a model that each runs, and their worker processes."""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from measure import BENCH_DIRECTORY, CommandError, Context, run_command
from models import Model, compile_plan, ensure_file

TELEMETRY_OPT_OUT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NM_DISABLE_ANALYTICS": "1",
    "NM_VERSION_CHECK": "false",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Engine:
    name: str  # in engines.py
    title: str
    package: str
    formats: tuple[str, ...]  # the files of convert.py
    environment: str = "bench"  # the Python environment that build.sh installs it in
    avx2_variables: dict[str, str] | None = field(default=None, compare=False)  # limit it to AVX2
    has_call_overhead: bool = False  # Python's, which is measured and subtracted


SHEARS = Engine("shears", "shears", "", (), avx2_variables={})
ONNX_RUNTIME = Engine(
    "onnxruntime",
    "ONNX Runtime",
    "onnxruntime",
    (
        "float32.onnx",
        "fused-float32.onnx",
        "static-int8.onnx",
        "dynamic-int8.onnx",
        "fused-dynamic-int8.onnx",
    ),
)
OPENVINO = Engine(
    "openvino",
    "OpenVINO",
    "openvino",
    ("float32.onnx", "static-int8.onnx"),
    avx2_variables={"ONEDNN_MAX_CPU_ISA": "AVX2"},
)
XNNPACK = Engine(
    "xnnpack",
    "XNNPACK",
    "ai_edge_litert",
    ("float32.tflite", "static-int8.tflite", "dynamic-int8.tflite"),
    has_call_overhead=True,
)
NCNN = Engine("ncnn", "ncnn", "ncnn", ("float32.param", "static-int8.param"), has_call_overhead=True)
DEEPSPARSE = Engine(
    "deepsparse",
    "DeepSparse",
    "deepsparse",
    ("float32.onnx", "static-int8.integer.onnx"),
    environment="deepsparse",
    avx2_variables={"NM_ARCH": "avx2"},
)
PEERS = (ONNX_RUNTIME, OPENVINO, XNNPACK, NCNN, DEEPSPARSE)


def find_version(context: Context, peer: Engine) -> str:
    pattern = f"{peer.environment}/lib/*/site-packages/{peer.package}-*.dist-info"
    return next((path.stem.split("-")[1] for path in context.environments.glob(pattern)), "not installed")


@dataclass(frozen=True)
class Contender:
    """One form of a model in one engine."""

    engine: Engine
    model: Model
    file_name: str

    @property
    def form(self) -> str:
        return self.file_name.split(".")[0]

    @property
    def is_int8(self) -> bool:
        return self.form.endswith("int8")

    @property
    def title(self) -> str:
        return f"{self.engine.title}, {self.form.replace('-', ' ')}"

    def prepare_file(self, context: Context) -> Path:
        model = self.model.prepare(context)
        if self.engine == SHEARS:
            return compile_plan(context, model, self.form)
        command = [
            context.environments / "bench/bin/python",
            BENCH_DIRECTORY / "convert.py",
            model,
            self.file_name,
        ]
        failure = model.with_name(self.file_name + ".error")  # so that later runs do not try again
        if failure.exists():
            raise CommandError(failure.read_text())
        try:
            return ensure_file(model.with_name(self.file_name), lambda path: run_command(*command, path))
        except CommandError as error:
            if not re.search("is not installed|terminated by signal", str(error)):
                failure.write_text(str(error))
            raise


class Worker:
    """A timer that runs a contender in a process of its own. Raises CommandError if the engine fails."""

    def __init__(
        self, context: Context, contender: Contender, isa: str, thread_count: int, is_cold: bool
    ) -> None:
        engine, variables = contender.engine, os.environ | {"SHEARS_BENCH_ISA": isa}
        if isa != context.native_isa and engine != SHEARS:
            if isa != "avx2" or engine.avx2_variables is None:
                raise CommandError(f"it cannot be limited to {isa}")
            variables |= engine.avx2_variables
        python = (
            Path(sys.executable)
            if engine == SHEARS
            else context.environments / engine.environment / "bin/python"
        )
        if not python.exists():
            raise CommandError("it is not installed")
        arguments = [
            engine.name,
            contender.prepare_file(context),
            thread_count,
            "cold" if is_cold else "warm",
        ]
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [python, BENCH_DIRECTORY / "engines.py", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
            env=variables,
        )
        self.error = self.read_reply()

    def read_reply(self) -> float:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return float(line)
        status = self.process.wait()
        self.log.seek(0)
        raise CommandError.from_process(status, self.log.read())

    def __call__(self, run_count: int) -> float:
        print(run_count, file=self.process.stdin, flush=True)
        return self.read_reply()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.log.close()
