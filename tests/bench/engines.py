"""A worker process that runs one file in one engine: engines.py ENGINE FILE THREAD_COUNT warm|cold.

It prints the engine's error on evaluation.npz against expected.npz, which are beside FILE. Then, for each run
count on stdin, it prints the mean seconds per run. It imports only its own engine's package.
"""

import ctypes
import functools
import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


class Sampling(ctypes.Structure):
    _fields_ = [
        ("run_count", c_size_t),
        ("uses_wall_clock", c_bool),
        ("eviction_buffer", c_void_p),
        ("eviction_size", c_size_t),
    ]


class Buffer(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t), ("dtype", c_int)]


class OrtCall(ctypes.Structure):
    _fields_ = [
        ("run", c_void_p),
        ("session", c_void_p),
        ("input_names", POINTER(c_char_p)),
        ("inputs", POINTER(c_void_p)),
        ("input_count", c_size_t),
        ("output_names", POINTER(c_char_p)),
        ("output_count", c_size_t),
        ("outputs", POINTER(c_void_p)),
    ]


@functools.cache
def load_timing_library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(os.environ["SHEARS"]).parent / "tests/bench/libbench_timing.so"))
    library.bench_select_isa.restype, library.bench_open_plan.restype = c_bool, c_void_p
    library.bench_get_input.restype = library.bench_get_output.restype = Buffer
    library.bench_time_runs.restype = c_double
    return library


def load_package_library(package: str, pattern: str) -> ctypes.CDLL:
    """Loads a shared library of a wheel without importing the package."""
    spec = importlib.util.find_spec(package)
    if not (spec and spec.origin):
        raise ModuleNotFoundError(name=package)
    return ctypes.CDLL(str(next(Path(spec.origin).parent.glob(pattern))), ctypes.RTLD_GLOBAL)


def view_memory(address: int, size: int, like: np.ndarray) -> np.ndarray:
    """Raises ValueError unless `size` is that of `like` in bytes."""
    return np.frombuffer((ctypes.c_char * size).from_address(address), like.dtype).reshape(like.shape)


class NativeEngine:
    """An engine that is timed from a loop in C, on buffers that are set up once."""

    run_function: Any
    run_argument: Any
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]

    def get_outputs(self) -> list[np.ndarray]:
        return self.outputs

    def compute_outputs(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        for buffer, values in zip(self.inputs, inputs, strict=True):
            buffer[...] = values
        self.time_runs(Sampling(1))
        return [np.array(output) for output in self.get_outputs()]

    def time_runs(self, sampling: Sampling) -> float:
        seconds = load_timing_library().bench_time_runs(self.run_function, self.run_argument, byref(sampling))
        if seconds < 0:
            raise RuntimeError("a run failed")
        return seconds


class Plan(NativeEngine):
    def __init__(self, path: Path, inputs: Arrays, outputs: Arrays, thread_count: int) -> None:
        library, isa = load_timing_library(), os.environ["SHEARS_BENCH_ISA"]
        if not library.bench_select_isa(isa.encode()):
            raise RuntimeError(f"this processor does not support {isa}")
        plan = c_void_p(library.bench_open_plan(bytes(path), c_size_t(thread_count)))
        if not plan:
            sys.exit(1)

        def view_buffers(get_buffer: Any, arrays: Arrays) -> list[np.ndarray]:
            buffers = [
                (get_buffer(plan, c_size_t(index)), like) for index, like in enumerate(arrays.values())
            ]
            return [view_memory(buffer.data, buffer.size, like) for buffer, like in buffers]

        self.inputs = view_buffers(library.bench_get_input, inputs)
        self.outputs = view_buffers(library.bench_get_output, outputs)
        self.run_function, self.run_argument = library.bench_run_plan, plan


class OnnxRuntime(NativeEngine):
    """A session with every graph optimization, which is the default."""

    # Indices in OrtApi, the table of functions in onnxruntime_c_api.h. The wheel has the library but not the
    # header, and entries are only ever added at the end.
    API_VERSION = 11
    FUNCTIONS = {
        "GetErrorMessage": 2,
        "CreateEnv": 3,
        "DisableTelemetryEvents": 6,
        "CreateSession": 7,
        "Run": 9,
        "CreateSessionOptions": 10,
        "SetIntraOpNumThreads": 24,
        "CreateTensorWithDataAsOrtValue": 49,
        "CreateCpuMemoryInfo": 69,
    }
    LOG_ERRORS = 3
    ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float64": 11}

    def __init__(self, path: Path, inputs: Arrays, outputs: Arrays, thread_count: int) -> None:
        library = load_package_library("onnxruntime", "capi/libonnxruntime.so*")
        library.OrtGetApiBase.restype = POINTER(ctypes.CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32))
        self.table = library.OrtGetApiBase()[0](self.API_VERSION)
        environment = self.create("CreateEnv", c_int(self.LOG_ERRORS), c_char_p(b"bench"))
        self.call("DisableTelemetryEvents", environment)
        self.memory = self.create("CreateCpuMemoryInfo", c_int(0), c_int(0))
        options = self.create("CreateSessionOptions")
        self.call("SetIntraOpNumThreads", options, c_int(thread_count))
        session = self.create("CreateSession", environment, c_char_p(bytes(path)), options)
        call = OrtCall(self.table[self.FUNCTIONS["Run"]], session)
        for role, arrays in (("input", inputs), ("output", outputs)):
            setattr(call, role + "_names", (c_char_p * len(arrays))(*(name.encode() for name in arrays)))
            setattr(call, role + "s", (c_void_p * len(arrays))(*map(self.create_tensor, arrays.values())))
            setattr(call, role + "_count", len(arrays))
        self.inputs, self.outputs = list(inputs.values()), list(outputs.values())
        self.run_function, self.run_argument = load_timing_library().bench_run_ort, byref(call)

    def invoke(self, name: str, result: Any, *arguments: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *map(type, arguments))(self.table[self.FUNCTIONS[name]])(*arguments)

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.invoke(name, c_void_p, *arguments):
            raise RuntimeError(self.invoke("GetErrorMessage", c_char_p, c_void_p(status)).decode())

    def create(self, name: str, *arguments: Any) -> c_void_p:
        result = c_void_p()
        self.call(name, *arguments, ctypes.pointer(result))
        return result

    def create_tensor(self, array: np.ndarray) -> c_void_p:
        data = (c_void_p(array.ctypes.data), c_size_t(array.nbytes))
        shape = (ctypes.cast((c_int64 * array.ndim)(*array.shape), POINTER(c_int64)), c_size_t(array.ndim))
        element_type = c_int(self.ELEMENT_TYPES[array.dtype.name])
        return self.create("CreateTensorWithDataAsOrtValue", self.memory, *data, *shape, element_type)


class OpenVino(NativeEngine):
    """Uses the C interface. OpenVINO's telemetry is in its Python package, which is never imported."""

    def __init__(self, path: Path, inputs: Arrays, outputs: Arrays, thread_count: int) -> None:
        for name in ("tbb", "openvino", "openvino_c"):
            self.library = load_package_library("openvino", f"libs/lib{name}.so.*")
        self.library.ov_get_last_err_msg.restype = c_char_p
        properties = {
            "INFERENCE_NUM_THREADS": thread_count,
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the processor has it
            "ENABLE_CPU_PINNING": "NO",
        }
        words = [str(word).encode() for pair in properties.items() for word in pair]
        core, model = self.create("core_create"), c_void_p()
        self.call(
            "core_compile_model_from_file",
            core,
            bytes(path),
            b"CPU",
            c_size_t(len(words)),
            byref(model),
            *words,
        )
        self.run_function = self.library.ov_infer_request_infer
        self.run_argument = self.create("compiled_model_create_infer_request", model)
        self.inputs, self.output_examples = self.view_tensors(inputs), outputs

    def call(self, name: str, *arguments: Any) -> None:
        if getattr(self.library, "ov_" + name)(*arguments):
            message = (self.library.ov_get_last_err_msg() or name.encode()).decode()
            raise RuntimeError(re.sub(r"(Exception from|Check .* failed at) \S+:\d+:", "", message))

    def create(self, name: str, *arguments: Any) -> Any:
        result = c_void_p()
        self.call(name, *arguments, byref(result))
        return result

    def view_tensors(self, examples: Arrays) -> list[np.ndarray]:
        arrays = []
        for name, like in examples.items():
            tensor = self.create("infer_request_get_tensor", self.run_argument, name.encode())
            address, size = (
                self.create(getter, tensor).value for getter in ("tensor_data", "tensor_get_byte_size")
            )
            arrays.append(view_memory(address, size, like))
        return arrays

    def get_outputs(self) -> list[np.ndarray]:
        return self.view_tensors(
            self.output_examples
        )  # an output of dynamic shape has no buffer before a run


class PythonEngine:
    """An engine whose wheel exports no C interface, and so is timed from a loop in Python."""

    run_once: Callable[[], Any]

    def time_runs(self, sampling: Sampling) -> float:
        run_once, start = self.run_once, time.process_time()
        for _ in range(sampling.run_count):
            run_once()
        return (time.process_time() - start) / sampling.run_count


class Xnnpack(PythonEngine):
    """LiteRT's interpreter, whose default delegate is XNNPACK."""

    def __init__(self, path: Path, _inputs: Arrays, _outputs: Arrays, thread_count: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self.interpreter = Interpreter(str(path), num_threads=thread_count)
        self.interpreter.allocate_tensors()
        self.run_once = self.interpreter._interpreter.Invoke  # the public method adds checks in Python

    def compute_outputs(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        for port, values in zip(self.interpreter.get_input_details(), inputs, strict=True):
            self.interpreter.set_tensor(port["index"], np.moveaxis(values, 1, -1))
        self.run_once()
        return [self.interpreter.get_tensor(port["index"]) for port in self.interpreter.get_output_details()]


class Ncnn(PythonEngine):
    def __init__(self, path: Path, inputs: Arrays, outputs: Arrays, thread_count: int) -> None:
        import ncnn

        self.create_matrix, self.network = ncnn.Mat, ncnn.Net()
        self.network.opt.num_threads = thread_count
        for feature in ("vulkan_compute", "bf16_storage", "fp16_storage", "fp16_packed", "fp16_arithmetic"):
            setattr(self.network.opt, "use_" + feature, False)
        self.network.load_param(str(path))
        self.network.load_model(str(path.with_suffix(".weights")))
        self.input_names, self.output_names = list(inputs), list(outputs)
        self.run_once = self.extract_outputs

    def extract_outputs(self) -> list[Any]:
        extractor = self.network.create_extractor()
        for name, matrix in self.matrices:
            extractor.input(name, matrix)
        return [extractor.extract(name)[1] for name in self.output_names]

    def compute_outputs(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        matrices = [
            self.create_matrix(values[0] if len(values) == 1 else values).clone() for values in inputs
        ]
        self.matrices = list(zip(self.input_names, matrices, strict=True))
        return [np.array(matrix) for matrix in self.extract_outputs()]


class DeepSparse(PythonEngine):
    def __init__(self, path: Path, _inputs: Arrays, _outputs: Arrays, thread_count: int) -> None:
        import deepsparse

        self.engine = deepsparse.Engine(str(path), batch_size=None, num_cores=thread_count)

    def compute_outputs(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        self.run_once = functools.partial(self.engine._eng_net.execute_list_out, inputs)  # skips validation
        return self.run_once()


ENGINES: dict[str, Any] = {
    "shears": Plan,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
    "xnnpack": Xnnpack,
    "ncnn": Ncnn,
    "deepsparse": DeepSparse,
}


def compute_error(engine: Any, samples: Arrays, expected: Arrays) -> float:
    """Returns the largest relative L2 error of an output. One that is NaN in `expected` is not compared."""
    runs = [
        engine.compute_outputs([np.array(x) for x in sample])
        for sample in zip(*samples.values(), strict=True)
    ]
    errors = [0.0]
    for outputs, reference in zip(zip(*runs, strict=True), expected.values(), strict=True):
        if not np.isnan(reference).all():
            difference = np.ravel(outputs).astype(float) - reference.ravel()
            errors.append(float(np.linalg.norm(difference) / max(np.linalg.norm(reference), 1e-6)))
    return float(np.max(errors))


def create_eviction_buffer() -> np.ndarray:
    """Three times the largest cache, and at least 128 MiB."""
    paths = Path("/sys/devices/system/cpu/cpu0").glob("cache/*/size")
    largest = max((int(path.read_text().strip("K\n")) for path in paths), default=0)
    return np.ones(max(3 * largest, 128 << 10) << 10, np.uint8)


def serve(engine_name: str, path: Path, thread_count: int, is_cold: bool) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # engines log to stdout
    inputs, outputs, samples, expected = (
        dict(np.load(path.with_name(name + ".npz")))
        for name in ("example", "outputs", "evaluation", "expected")
    )
    engine = ENGINES[engine_name](path, inputs, outputs, thread_count)
    print(compute_error(engine, samples, expected), file=replies)
    if thread_count == 1:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    eviction_buffer = create_eviction_buffer() if is_cold else None
    for line in sys.stdin:
        engine.time_runs(Sampling(1))  # the other workers have evicted the caches
        if eviction_buffer is None:
            sampling = Sampling(int(line), thread_count > 1)
        else:
            sampling = Sampling(min(int(line), 5), True, eviction_buffer.ctypes.data, eviction_buffer.size)
        print(engine.time_runs(sampling), file=replies)


if __name__ == "__main__":
    try:
        serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "cold")
    except ModuleNotFoundError as error:
        sys.exit(f"{error.name} is not installed")
    except Exception as error:  # the engines' exceptions share no narrower base
        sys.exit(" ".join(str(error).split()))
