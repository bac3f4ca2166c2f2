"""Plans of ONNX files against ONNX Runtime: trained models at several batches, whole CNNs, and int8."""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import get_real_model_path
from onnx_harness import Job, assert_agree, run_job, run_peer
from onnxruntime import quantization
from test_onnx_models import (
    DYNAMIC_BATCH_MODELS,
    FIXED_BATCH_MODELS,
    SAMPLING_MODEL,
    create_inputs,
    download_or_skip,
)

sys.path.append(str(Path(__file__).parent.parent / "bench"))
import networks  # noqa: E402

RUN_PLAN = "return sh.compile(sh.load(path), {example = inputs})(table.unpack(inputs))"


@pytest.mark.parametrize("name", DYNAMIC_BATCH_MODELS)
def test_plan_dynamic_batch(name, tmp_path):
    path = get_real_model_path(name)
    inputs = create_inputs(path)
    assert_agree(run_job(tmp_path, Job(path, inputs, RUN_PLAN)).results, run_peer(path, inputs))


@pytest.mark.parametrize("name", FIXED_BATCH_MODELS)
def test_plan_batch_larger_than_declared(name, tmp_path):
    path, (input_axes, output_axes) = get_real_model_path(name), FIXED_BATCH_MODELS[name]
    rows = [create_inputs(path, seed=seed) for seed in range(9)]
    inputs = [np.concatenate(parts, axis) for *parts, axis in zip(*rows, input_axes, strict=True)]
    results = [run_peer(path, row) for row in rows]
    expected = [np.concatenate(parts, axis) for *parts, axis in zip(*results, output_axes, strict=True)]
    assert_agree(run_job(tmp_path, Job(path, inputs, RUN_PLAN)).results, expected)


def test_recurrent_policy_preserves_state(tmp_path):
    path = get_real_model_path("unitree_g1_lstm.onnx")
    observations, state, expected = [create_inputs(path, seed=seed)[0] for seed in range(20)], None, []
    for observation in observations:
        action, *state = run_peer(path, [observation, *(state or np.zeros((2, 1, 1, 64), np.float32))])
        expected.append(action)
    code = """
    local plan, actions = sh.compile(sh.load(path), {state = {h_in = "h_out", c_in = "c_out"}}), {}
    for step, observation in ipairs(inputs) do actions[step] = plan(observation) end
    return table.unpack(actions)
    """
    assert_agree(run_job(tmp_path, Job(path, observations, code)).results, expected)


def test_sampling_policy_matches_distribution(tmp_path):
    path = get_real_model_path(SAMPLING_MODEL)
    inputs = [np.repeat(array[:1], 2000, 0) for array in create_inputs(path)]
    results, expected = run_job(tmp_path, Job(path, inputs, RUN_PLAN)).results, run_peer(path, inputs)
    assert_agree([results[i] for i in (0, 1, 3)], [expected[i] for i in (0, 1, 3)])
    for action in range(3):
        np.testing.assert_allclose((results[2] == action).mean(0), (expected[2] == action).mean(0), atol=0.08)


def test_minilm(tmp_path):
    path = download_or_skip("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    mask = np.int64(np.arange(9) < np.array([[9], [6]]))
    inputs = [np.random.default_rng(0).integers(1000, 30000, (2, 9)), mask, mask * 0]
    assert_agree(run_job(tmp_path, Job(path, inputs, RUN_PLAN)).results, run_peer(path, inputs))


@pytest.mark.parametrize("create_network", [networks.resnet18, networks.mobilenet])
def test_pruned_cnn(create_network, tmp_path):
    path = tmp_path / "cnn.onnx"
    networks.export(create_network, path, 0.9)
    inputs = create_inputs(path)
    [actual], [expected] = run_job(tmp_path, Job(path, inputs, RUN_PLAN)).results, run_peer(path, inputs)
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())


class CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, path):
        name = onnxruntime.InferenceSession(path).get_inputs()[0].name
        self.batches = ({name: create_inputs(path, seed=seed)[0]} for seed in range(8))

    def get_next(self):
        return next(self.batches, None)


def create_small_cnn():
    nn = networks.nn
    features = [nn.Conv2d(3, 8, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.ReLU()]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(128, 10)), (networks.torch.zeros(1, 3, 12, 12),)


@pytest.mark.parametrize("create_network", [networks.mlp, create_small_cnn])
@pytest.mark.parametrize("activations", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_onnx_runtime_quantized_model_runs_as_int8(create_network, activations, tmp_path):
    source, path = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    networks.export(create_network, source)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        quantization.quantize_static(
            source, path, CalibrationReader(source), per_channel=True, activation_type=activations
        )
    code = """
    local plan = sh.compile(sh.load(path))
    local text = plan:explain()
    assert(select(2, text:gsub("%(int8%)", "")) == 3 and not text:find " round,", text)
    return plan(inputs[1])
    """
    inputs = create_inputs(path)
    [actual], [expected] = (
        run_job(tmp_path, Job(path, inputs, code)).results,
        run_peer(onnx.load(path), inputs),
    )
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.ptp(expected))
