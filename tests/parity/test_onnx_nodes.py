"""The node tests of the onnx package: each passes or is rejected on import."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_harness import Job, run_jobs, to_storable

TYPES = {"float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool"}
# shears computes in float32, where the expected values were rounded at each step.
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
# Their expected values come from NumPy's random stream, so only shapes and types can be compared.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")
MANUAL = Path(__file__).parents[2] / "docs" / "topics" / "onnx.md"

ROUND_TRIP = """
sh.save(sh.load(path), exported)
return sh.load(exported)(table.unpack(inputs))
"""


def to_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, (np.ndarray, np.generic, float, int)) else np.array(None)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def get_inputs(case):
    arrays = [to_array(value) for value in case.data_sets[0][0]]
    return arrays if all(array.dtype.name in TYPES for array in arrays) else []


def describe_mismatch(case, job):
    expected = [to_array(value) for value in case.data_sets[0][1]]
    if job.error or len(job.results) != len(expected):
        return job.error or "the number of results differs"
    for actual, reference in zip(job.results, expected, strict=True):
        is_float = "float" in reference.dtype.name
        has_float64 = any(array.dtype == np.float64 for array in job.inputs)
        dtype = (
            np.float32
            if is_float and not (has_float64 and reference.dtype == np.float64)
            else reference.dtype
        )
        if actual.shape != reference.shape or actual.dtype != dtype:
            return f"expected {reference.dtype}{reference.shape}, got {actual.dtype}{actual.shape}"
        tolerance = max(TOLERANCES.get(array.dtype.name, 0) for array in [*get_inputs(case), *expected])
        with np.errstate(over="ignore"):
            rounded, reference = to_storable(actual.astype(reference.dtype)), to_storable(reference)
        scale = np.abs(reference[np.isfinite(reference)].astype(np.float64)).max(initial=1)
        is_close = np.isclose(
            rounded, reference, max(case.rtol, tolerance), max(1e-6 * scale, tolerance), equal_nan=True
        )
        if not RANDOM.match(case.name) and not (is_close if is_float else actual == reference).all():
            return f"expected {reference.ravel()[:6]}, got {actual.ravel()[:6]}"
    return None


def check_results(cases, jobs):
    """Returns the cases that passed. All others must have been rejected on import."""
    imported_cases = [
        (case, job)
        for case, job in zip(cases, jobs, strict=True)
        if "cannot import the model" not in job.error
    ]
    imported_cases = [
        (case, job) for case, job in imported_cases if "expected an ONNX opset" not in job.error
    ]
    failures = [
        f"{case.name}: {text}" for case, job in imported_cases if (text := describe_mismatch(case, job))
    ]
    assert not failures, "\n".join([f"{len(failures)} cases failed", *failures])
    return [case for case, _ in imported_cases]


def test_nodes_unmodified_match(cases, tmp_path):
    jobs = [Job(case.model, get_inputs(case)) for case in cases]
    run_jobs(tmp_path, jobs)
    passed_cases = check_results(cases, jobs)
    assert f"{len(passed_cases):,} of the {len(cases):,} node tests" in " ".join(MANUAL.read_text().split())


def create_job_with_weights(case):
    """Stores all inputs of `case` but the first as initializers, so that they become layers and slots."""
    model, inputs = onnx.ModelProto(), get_inputs(case)
    model.CopyFrom(case.model)
    for port, array in zip(model.graph.input[1:], inputs[1:], strict=False):
        model.graph.initializer.append(numpy_helper.from_array(array, port.name))
    return Job(model, inputs[:1], ROUND_TRIP)


def is_valid(model):
    """Some cases are invalid themselves, which the checker detects only once inputs are initializers."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def test_nodes_with_initializers_round_trip(cases, tmp_path):
    cases = [case for case in cases if get_inputs(case) and "_expanded" not in case.name]
    jobs = [create_job_with_weights(case) for case in cases]
    run_jobs(tmp_path, jobs)
    assert len(check_results(cases, jobs)) > len(cases) / 2
    for job in jobs:
        if not job.error and is_valid(job.model):
            onnx.checker.check_model(job.exported, full_check=True)
