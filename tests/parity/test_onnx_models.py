"""Real trained models against ONNX Runtime: imported, at other batches, compiled, pruned and exported."""

import os
import warnings

import numpy as np
import onnx
import pytest
import torch
from harness import get_real_model_path
from onnx_harness import Job, assert_agree, create_session, run_job, run_peer
from pretrained import download_model
from resnet import ResNet18
from safetensors.torch import load_file

# Models with a fixed batch size of 1: the batch axis of each input, and of each output.
FIXED_BATCH_MODELS = {
    "dtln_1.onnx": ([0, 0], [0, 0]),
    "mjlab_g1_velocity/policy.onnx": ([0], [0]),
    "mnist_cnn.onnx": ([0], [0]),
    "playground_go1.onnx": ([0], [0]),
    "unitree_g1_lstm.onnx": ([0, 1, 1], [0, 1, 1]),
}
DYNAMIC_BATCH_MODELS = ["godot_jumperhard.onnx", "godot_scorethegoal_sac.onnx", "silero_vad_16k_op15.onnx"]
SAMPLING_MODEL = "unity_volleyball.onnx"
PROBABILITY_OUTPUTS = ["50", "60", "70", "80"]  # the distributions that it samples

PRUNE_AND_EXPORT = """
local model = sh.load(path, %s)
sh.Pruner(model, {sparsity = 0.5}):step()
assert(math.abs(sh.sparsity(model) - 0.5) < 0.01)
sh.save(model, exported)
return model(table.unpack(inputs))
"""


def create_inputs(path, batch=3, seed=0):
    generator, inputs = np.random.default_rng(seed), []
    for port in create_session(path).get_inputs():
        shape = [
            size if isinstance(size, int) else 576 if size == "sequence" else batch for size in port.shape
        ]
        values = generator.standard_normal(shape, dtype=np.float32) * 0.5
        inputs.append(
            np.array(16000)
            if port.name == "sr"
            else np.float32(values > -0.5)
            if "mask" in port.name
            else values
        )
    return inputs


def read_declarations(path):
    model = onnx.load(path, load_external_data=False)
    weights = {tensor.name for tensor in model.graph.initializer}
    ports = [*(port for port in model.graph.input if port.name not in weights), *model.graph.output]
    opsets = [(entry.domain, entry.version) for entry in model.opset_import]
    return [(port.name, port.type) for port in ports], opsets, list(model.metadata_props)


def check_import_and_export(directory, path, inputs):
    expected = run_peer(path, inputs)
    assert_agree(run_job(directory, Job(path, inputs)).results, expected)
    pruned = run_job(directory, Job(path, inputs, PRUNE_AND_EXPORT % "{}"))
    onnx.checker.check_model(pruned.exported, full_check=True)
    assert read_declarations(pruned.exported) == read_declarations(path)
    assert_agree(pruned.results, run_peer(pruned.exported, inputs))
    assert not np.allclose(pruned.results[0], expected[0], rtol=1e-3, atol=0)


@pytest.mark.parametrize("name", [*FIXED_BATCH_MODELS, *DYNAMIC_BATCH_MODELS])
def test_import_prune_export(name, tmp_path):
    check_import_and_export(tmp_path, get_real_model_path(name), create_inputs(get_real_model_path(name)))


@pytest.mark.parametrize("name", FIXED_BATCH_MODELS)
def test_any_batch(name, tmp_path):
    """Directly, through a checkpoint, and through a trace, with all rows at once."""
    path, (input_axes, output_axes) = get_real_model_path(name), FIXED_BATCH_MODELS[name]
    rows = [create_inputs(path, seed=seed) for seed in range(5)]
    inputs = [np.concatenate(parts, axis) for *parts, axis in zip(*rows, input_axes, strict=True)]
    results = [run_peer(path, row) for row in rows]
    expected = [np.concatenate(parts, axis) for *parts, axis in zip(*results, output_axes, strict=True)]
    code = """
    local model, calls = sh.load(path), 0
    sh.save(model, exported .. ".shears")
    model = %s
    for _, layer in ipairs(model:modules()) do
      if layer.is_layer then
        calls = calls - 1
        layer:register_forward_hook(function() calls = calls + 1 end)
      end
    end
    local results = { model(table.unpack(inputs)) }
    assert(calls == 0, "a layer ran more than once")
    results[1]:sum():backward()
    assert(model:parameters()[1].grad)
    return table.unpack(results)
    """
    for model in ["model", "sh.load(exported .. '.shears')", "sh.trace(model)"]:
        assert_agree(run_job(tmp_path, Job(path, inputs, code % model)).results, expected)


@pytest.mark.parametrize("name", [*FIXED_BATCH_MODELS, *DYNAMIC_BATCH_MODELS])
def test_export_of_a_trace(name, tmp_path):
    path = get_real_model_path(name)
    inputs = create_inputs(path)
    code = "sh.save(sh.trace(sh.load(path), {example = inputs}), exported, {example = inputs})"
    exported = run_job(tmp_path, Job(path, inputs, code)).exported
    onnx.checker.check_model(exported, full_check=True)
    inputs = create_inputs(exported, batch=2, seed=1)
    assert_agree(run_peer(exported, inputs), run_peer(path, inputs))


@pytest.mark.parametrize(
    "name", ["playground_go1.onnx", "mjlab_g1_velocity/policy.onnx", *DYNAMIC_BATCH_MODELS[:2]]
)
def test_compile(name, tmp_path):
    path = get_real_model_path(name)
    inputs = create_inputs(path)
    code = "return sh.compile(sh.load(path), {max_batch = 4})(table.unpack(inputs))"
    assert_agree(run_job(tmp_path, Job(path, inputs, code)).results, run_peer(path, inputs))


def test_sampling_policy(tmp_path):
    path = get_real_model_path(SAMPLING_MODEL)
    inputs, subgraph = create_inputs(path), onnx.load(path)
    del subgraph.graph.output[:]
    subgraph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in PROBABILITY_OUTPUTS)
    options = "{outputs = {" + ", ".join(f"'{name}'" for name in PROBABILITY_OUTPUTS) + "}}"
    probabilities = run_peer(subgraph, inputs)
    job = Job(path, inputs, f"return sh.load(path, {options})(table.unpack(inputs))")
    assert_agree(run_job(tmp_path, job).results, probabilities)
    pruned = run_job(tmp_path, Job(path, inputs, PRUNE_AND_EXPORT % options))
    onnx.checker.check_model(pruned.exported, full_check=True)
    assert_agree(pruned.results, run_peer(pruned.exported, inputs))

    repeated = [np.repeat(array[:1], 4000, 0) for array in inputs]
    full_job = run_job(tmp_path, Job(path, repeated, "sh.save(sh.load(path), exported) " + Job.code))
    assert read_declarations(full_job.exported) == read_declarations(path)
    for results in [full_job.results, run_peer(full_job.exported, repeated)]:
        assert_agree([results[i] for i in (0, 1, 3)], [run_peer(path, inputs)[i] for i in (0, 1, 3)])
        for actions, expected in zip(results[2].T, probabilities, strict=True):
            np.testing.assert_allclose(
                np.bincount(actions, minlength=expected.shape[1]) / 4000, expected[0], atol=0.04
            )


def download_or_skip(repository, name):
    if not os.environ.get("SHEARS_MODELS"):
        pytest.skip("SHEARS_MODELS is not set")
    try:
        return download_model(repository, name)
    except OSError as error:
        pytest.skip(f"cannot download {repository}: {error}")


def test_minilm(tmp_path):
    tokens = np.random.default_rng(0).integers(1000, 30000, (2, 9))
    mask = np.int64(np.arange(9) < np.array([[9], [6]]))
    check_import_and_export(
        tmp_path, download_or_skip("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), [tokens, mask, mask * 0]
    )


def test_resnet18(tmp_path):
    model, path = ResNet18().eval(), tmp_path / "resnet18.onnx"
    model.load_state_dict(load_file(download_or_skip("timm/resnet18.a1_in1k", "model.safetensors")))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, dynamo=False)
    check_import_and_export(tmp_path, path, create_inputs(path))
