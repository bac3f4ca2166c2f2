"""Shared and quantized weights of imported files, after pruning, training and export."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_harness import Job, assert_agree, run_job, run_peer

TRAIN = """
local model = sh.load(path)
local original = model(table.unpack(inputs)):detach()
%s
local optimizer = sh.optim.Adam(model:parameters(), { lr = 0.01 })
for _ = 1, 5 do
  optimizer:zero_grad();
  (model(table.unpack(inputs)) - 1):square():mean():backward()
  optimizer:step()
end
sh.save(model, exported, { %s })
return model(table.unpack(inputs)), original, sh.tensor(#model:parameters())
"""
PRUNE = "sh.Pruner(model, { sparsity = 0.5 }):step()"


def create_model(nodes, weights, example, output_type=TensorProto.FLOAT):
    """A node is (op_type, "inputs", "outputs", attributes). The input is x, and the output is y."""
    element_type = helper.np_dtype_to_tensor_dtype(example.dtype)
    graph = helper.make_graph(
        [helper.make_node(n[0], n[1].split(), n[2].split(), **(n[3] if n[3:] else {})) for n in nodes],
        "model",
        [helper.make_tensor_value_info("x", element_type, example.shape)],
        [helper.make_tensor_value_info("y", output_type, None)],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def create_floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype=np.float32) * 0.3


def create_levels(*shape, dtype=np.int8):
    low, high = (0, 256) if dtype == np.uint8 else (-127, 128)
    return np.random.default_rng(sum(shape)).integers(low, high, shape).astype(dtype)


def create_scales(*shape):
    return np.asarray(np.random.default_rng(1).uniform(0.002, 0.006, shape), np.float32)


def train_and_export(directory, model, example, edit=PRUNE, options=""):
    """Returns the exported initializers, and the number of parameters."""
    job = run_job(directory, Job(model, [example], TRAIN % (edit, options)))
    assert_agree([job.results[1]], run_peer(model, [example]), 1e-5)
    assert_agree([job.results[0]], run_peer(job.exported, [example]), 1e-5)
    assert not np.allclose(job.results[0], job.results[1])
    stored = [numpy_helper.to_array(tensor) for tensor in onnx.load(job.exported).graph.initializer]
    return stored, job.results[2]


SECOND_USES = {
    "transposed head": [("Transpose", "table.weight", "t"), ("MatMul", "a t", "y")],
    "Gemm head": [("Gemm", "a table.weight", "y", {"transB": 1})],
    "Einsum head": [("Einsum", "a table.weight", "y", {"equation": "ij,kj->ik"})],
    "both orientations": [
        ("Transpose", "table.weight", "t"),
        ("MatMul", "a t", "b"),
        ("MatMul", "b table.weight", "y"),
    ],
}


@pytest.mark.parametrize(
    ("name", "options"), [(name, "") for name in SECOND_USES] + [("both orientations", "batch_dims = false")]
)
def test_shared_table_is_one_parameter_and_one_initializer(name, options, tmp_path):
    ids = np.array([3, 0, 19])
    nodes = [("Gather", "table.weight x", "a"), *SECOND_USES[name]]
    model = create_model(nodes, {"table.weight": create_floats(20, 6)}, ids)
    edit = 'sh.prune.l1_unstructured(model.table, "weight", 0.5)'
    stored, parameter_count = train_and_export(tmp_path, model, ids, edit, options)
    assert parameter_count == 1
    assert [np.count_nonzero(values) for values in stored if values.size == 120] == [60]


def dequantize(name, **attributes):
    return ("DequantizeLinear", f"{name}_levels {name}_scale {name}_zero", name, attributes)


def describe(name, levels, scale, zero_point=0):
    zero_points = np.full(np.shape(scale), zero_point, levels.dtype)
    return {f"{name}_levels": levels, f"{name}_scale": scale, f"{name}_zero": zero_points}


@pytest.mark.parametrize("has_head", [True, False])
def test_int8_table_that_is_dequantized_after_gather_is_stored_once(has_head, tmp_path):
    ids = np.array([3, 0, 19])
    nodes = [("Gather", "w_levels x", "rows"), ("DequantizeLinear", "rows w_scale w_zero", "a")]
    if has_head:
        nodes += [dequantize("w"), ("Gemm", "a w", "y", {"transB": 1})]
    else:
        nodes += [("MatMul", "a head.weight", "y")]
    weights = describe("w", create_levels(20, 6), create_scales(), 3) | {"head.weight": create_floats(6, 4)}
    stored, parameter_count = train_and_export(tmp_path, create_model(nodes, weights, ids), ids)
    assert parameter_count == 1
    tables = [values for values in stored if values.size == 120]
    assert [values.dtype for values in tables] == [np.int8]
    assert (np.count_nonzero(tables[0] == 3) >= 60) == has_head


QUANTIZED = {
    "Gemm with an int32 bias": (
        [dequantize("w", axis=0), dequantize("b", axis=0), ("Gemm", "x w b", "y", {"transB": 1})],
        describe("w", create_levels(8, 16), create_scales(8))
        | describe("b", create_levels(8, dtype=np.int32) * 50, create_scales(8) * 0.01),
        (4, 16),
    ),
    "Gemm with alpha": (
        [dequantize("w"), ("Gemm", "x w", "y", {"alpha": 0.7})],
        describe("w", create_levels(16, 8, dtype=np.uint8), create_scales(), 120),
        (4, 16),
    ),
    "MatMul behind Transpose, and Add": (
        [
            dequantize("w", axis=0),
            dequantize("b"),
            ("Transpose", "w", "t"),
            ("MatMul", "x t", "a"),
            ("Add", "a b", "y"),
        ],
        describe("w", create_levels(8, 16), create_scales(8))
        | describe("b", create_levels(8), create_scales()),
        (4, 16),
    ),
    "blocks": (
        [dequantize("w", axis=0, block_size=4), ("MatMul", "x w", "y")],
        describe("w", create_levels(16, 8), create_scales(4, 8)),
        (4, 16),
    ),
    "Conv": (
        [dequantize("w", axis=0), ("Conv", "x w", "y")],
        describe("w", create_levels(8, 4, 4), create_scales(8)),
        (2, 4, 6),
    ),
    "GRU": (
        [
            dequantize("w", axis=1),
            dequantize("r"),
            ("GRU", "x w r", "y", {"hidden_size": 4, "direction": "bidirectional"}),
        ],
        describe("w", create_levels(2, 12, 5), create_scales(12))
        | describe("r", create_levels(2, 12, 4), create_scales()),
        (3, 2, 5),
    ),
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_weights_keep_their_types_and_sizes(name, tmp_path):
    nodes, weights, shape = QUANTIZED[name]
    example = create_floats(*shape)
    stored, _ = train_and_export(tmp_path, create_model(nodes, weights, example), example)
    assert sum(values.nbytes for values in stored) <= sum(values.nbytes for values in weights.values())
    largest = max(stored, key=np.size)
    assert largest.dtype == weights["w_levels"].dtype
    assert np.mean(largest == weights["w_zero"].flat[0]) > 0.4


def test_traced_export_keeps_int8_weights(tmp_path):
    nodes, weights, shape = QUANTIZED["Gemm with an int32 bias"]
    example = create_floats(*shape)
    stored, _ = train_and_export(
        tmp_path, create_model(nodes, weights, example), example, options="batch_dims = false"
    )
    assert max(stored, key=np.size).dtype == np.int8


def test_shrunk_layers_keep_their_scales(tmp_path):
    nodes = [
        dequantize("w"),
        dequantize("v"),
        ("MatMul", "x w", "a"),
        ("Relu", "a", "b"),
        ("MatMul", "b v", "y"),
    ]
    weights = describe("w", create_levels(16, 8), create_scales(8)) | describe(
        "v", create_levels(8, 3), create_scales(3)
    )
    example = create_floats(4, 16)
    edit = 'sh.prune.ln_structured(model.w_levels, "weight", 0.5, 2, 1) sh.shrink(model)'
    stored, _ = train_and_export(tmp_path, create_model(nodes, weights, example), example, edit)
    assert [values.shape for values in stored if values.ndim == 2 and values.dtype == np.int8] == [
        (16, 4),
        (4, 3),
    ]


def test_constants_that_are_not_learned_are_not_parameters(tmp_path):
    nodes = [
        ("InstanceNormalization", "x ones zeros", "a"),
        ("Mul", "a fc.weight_scale", "b"),
        ("Mul", "b attention.bias", "c"),
        ("Sub", "c mean", "d"),
        ("Add", "d norm.bias", "y"),
    ]
    weights = {
        "ones": np.ones(4, np.float32),
        "zeros": np.zeros(4, np.float32),
        "fc.weight_scale": create_scales(4),
    }
    weights |= {
        "attention.bias": np.tri(4, dtype=np.float32),
        "mean": create_floats(4),
        "norm.bias": create_floats(4),
    }
    example = create_floats(2, 4, 4)
    assert train_and_export(tmp_path, create_model(nodes, weights, example), example, "")[1] == 1


EDITED = {
    "dilation": (
        "nn.Conv1d(2, 2, 3, { padding = 1 })",
        "model.layer = nn.Conv1d(2, 2, 3, { padding = 2, dilation = 2 })",
    ),
    "kernel": ("nn.Conv1d(2, 2, 3, { stride = 3 })", "model.layer = nn.Conv1d(2, 2, 2, { stride = 3 })"),
    "padding mode": ("nn.Conv1d(2, 2, 3, { padding = 1 })", 'model.layer.padding_mode = "reflect"'),
    "eps": ("nn.LayerNorm(6)", "model.layer.eps = 1"),
    "no affine": ("nn.BatchNorm1d(2)", "model.layer = nn.BatchNorm1d(2, { affine = false }):eval()"),
    "size": ("nn.Linear(6, 4)", "model.layer = nn.Linear(6, 5)"),
    "no bias": ("nn.Conv1d(2, 2, 3)", "model.layer.bias = nil"),
}


@pytest.mark.parametrize("name", EDITED)
def test_export_has_the_settings_of_an_edited_layer(name, tmp_path):
    code = """local nn = sh.nn
    sh.save(nn.Sequential { { "layer", %s } }, exported, { example = inputs[1] })
    local model = sh.load(exported)
    %s
    sh.save(model, exported)
    return model(inputs[1])"""
    job = run_job(tmp_path, Job(None, [create_floats(3, 2, 6)], code % EDITED[name]))
    assert_agree(job.results, run_peer(job.exported, job.inputs), 1e-5)
    onnx.checker.check_model(job.exported, full_check=True)


def test_export_keeps_the_function_of_a_registered_operator(tmp_path):
    example = create_floats(2, 3)
    model = create_model([("Twice", "x", "y", {"domain": "local"})], {}, example)
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    model.functions.append(helper.make_function("local", "Twice", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    code = """sh.onnx.register("Twice", function(_, x) return x * 2 end, { domain = "local" })
    sh.save(sh.load(path), exported)"""
    job = run_job(tmp_path, Job(model, [example], code))
    assert_agree(run_peer(job.exported, [example]), [example * 2])
