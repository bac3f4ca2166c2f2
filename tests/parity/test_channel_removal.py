"""Channel removal in ONNX files with computed sizes, shared constants, normalizations and state."""

import numpy as np
import onnx
import pytest
import torch
from harness import assert_close, run_lua
from onnx import helper, numpy_helper
from test_shrink import export_onnx, shrink_and_check
from test_torch_forwards import save_model

nn, F = torch.nn, torch.nn.functional
DYNAMIC_BATCH = {"dynamic_axes": {"x": {0: "batch"}}}


def create_input(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


class SharedKeyAttention(nn.Module):
    def __init__(self, key_head_count, repeat):
        super().__init__()
        self.query, self.output, self.repeat = nn.Linear(6, 32), nn.Linear(32, 6), repeat
        self.key, self.value = nn.Linear(6, 4 * key_head_count), nn.Linear(6, 4 * key_head_count)

    def forward(self, x):
        batch, length, _ = x.shape
        query, key, value = (
            layer(x).view(batch, length, layer.out_features // 4, 4).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        count = self.query.out_features // self.key.out_features
        heads = F.scaled_dot_product_attention(query, self.repeat(key, count), self.repeat(value, count))
        return self.output(heads.transpose(1, 2).reshape(batch, length, 32))


def repeat_by_expand(x, count):
    batch, head_count, length, width = x.shape
    copies = x[:, :, None].expand(batch, head_count, count, length, width)
    return copies.reshape(batch, head_count * count, length, width)


@pytest.mark.parametrize(("key_head_count", "options"), [(1, {}), (1, DYNAMIC_BATCH), (2, DYNAMIC_BATCH)])
@pytest.mark.parametrize(
    "repeat",
    [
        repeat_by_expand,
        lambda x, count: x.repeat_interleave(count, 1),
        lambda x, count: x.repeat(1, count, 1, 1),
    ],
    ids=["expand", "interleave", "tile"],
)
def test_half_of_the_query_heads_are_removed(repeat, key_head_count, options, tmp_path):
    model = SharedKeyAttention(key_head_count, repeat)
    path = export_onnx(model, torch.zeros(1, 5, 6), tmp_path / "attention.onnx", **options)
    test_inputs = [create_input(3 if options else 1, 5, 6)]
    shapes = shrink_and_check(tmp_path, path, [create_input(1, 5, 6)], test_inputs=test_inputs)
    assert sorted(shapes) == [(6, 4), (6, 4), (6, 16), (16, 6)]


def save_graph(path, nodes, constants, shapes, opset=19):
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shapes[name])] for name in "xy"]
    initializers = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "graph", *ports, initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), path)
    return path


@pytest.mark.parametrize(
    ("sizes", "axes"), [([1, 8, 6, 6], None), ([6, 8, 6], [3, -3, 2]), ([1, 8, 3, 3], None)]
)
def test_resize_by_size(sizes, axes, tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "a.weight"], ["h"]),
        helper.make_node("Resize", ["h", "", "", "sizes"], ["resized"], axes=axes),
        helper.make_node("Conv", ["resized", "z.weight"], ["y"]),
    ]
    constants = {"a.weight": create_input(8, 3, 1, 1), "z.weight": create_input(2, 8, 1, 1)}
    constants["sizes"] = np.array(sizes, np.int64)
    shapes = {"x": [1, 3, 3, 3], "y": [1, 2, sizes[-1], sizes[-1]]}
    path = save_graph(tmp_path / "resize.onnx", nodes, constants, shapes)
    assert sorted(shrink_and_check(tmp_path, path, [create_input(1, 3, 3, 3)])) == [
        (2, 4, 1, 1),
        (4, 3, 1, 1),
    ]


def test_group_norms_that_share_their_constants(tmp_path):
    constants = {"ones": np.ones(4, np.float32), "zeros": np.zeros(4, np.float32)}
    constants |= {"groups": np.array([0, 4, -1], np.int64), "z.weight": create_input(2, 24, 1, 1)}
    nodes = []
    for name, width in {"a": 8, "b": 16}.items():
        constants[f"{name}.weight"] = create_input(width, 3, 1, 1)
        constants[f"{name}_shape"] = np.array([1, width, 3, 3], np.int64)
        nodes += [
            helper.make_node("Conv", ["x", f"{name}.weight"], [f"{name}1"]),
            helper.make_node("Reshape", [f"{name}1", "groups"], [f"{name}2"]),
            helper.make_node("InstanceNormalization", [f"{name}2", "ones", "zeros"], [f"{name}3"]),
            helper.make_node("Reshape", [f"{name}3", f"{name}_shape"], [f"{name}4"]),
        ]
    nodes += [
        helper.make_node("Concat", ["a4", "b4"], ["h"], axis=1),
        helper.make_node("Conv", ["h", "z.weight"], ["y"]),
    ]
    path = save_graph(tmp_path / "norms.onnx", nodes, constants, {"x": [1, 3, 3, 3], "y": [1, 2, 3, 3]})
    shapes = shrink_and_check(tmp_path, path, [create_input(1, 3, 3, 3)], 'exclude = "b.weight"')
    assert sorted(shapes) == [(2, 20, 1, 1), (4, 3, 1, 1), (16, 3, 1, 1)]


@pytest.mark.parametrize("key_head_count", [1, 2, 4])
def test_head_counts_of_a_fused_attention(key_head_count, tmp_path):
    widths = {"q": 16, "k": 4 * key_head_count, "v": 4 * key_head_count}
    constants = {f"{name}.weight": create_input(6, width) for name, width in widths.items()}
    constants["o.weight"] = create_input(16, 6)
    nodes = [helper.make_node("MatMul", ["x", f"{name}.weight"], [name]) for name in widths]
    nodes += [
        helper.make_node("Attention", list(widths), ["h"], q_num_heads=4, kv_num_heads=key_head_count),
        helper.make_node("MatMul", ["h", "o.weight"], ["y"]),
    ]
    path = save_graph(tmp_path / "fused.onnx", nodes, constants, {"x": [1, 5, 6], "y": [1, 5, 6]}, 23)
    assert (8, 6) in shrink_and_check(tmp_path, path, [create_input(1, 5, 6)])


class Block(nn.Module):
    """Its head width is computed from the channel count."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(6, 16), nn.LayerNorm(16), nn.Linear(16, 3)
        self.qkv, self.projection = nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        x = self.first(x)
        batch, length, width = x.shape
        qkv = self.qkv(self.norm(x)).reshape(batch, length, 3, 4, width // 4).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2])
        return self.last(x + self.projection(heads.transpose(1, 2).reshape(batch, length, width)))


REMOVE_APPROXIMATELY = """
local model = sh.load("{path}", {options})
sh.Pruner(model, {{pattern = "channel", sparsity = 0.5, example = x, approximate = true}}):step()
sh.shrink(model, {{example = x, approximate = true}})
local results = {{output = model(x)}}
for _, name in ipairs {{"first", "norm", "qkv", "projection", "last"}} do
  results[name .. ".weight"] = model[name].weight:detach()
  results[name .. ".bias"] = model[name].bias:detach()
end
return results
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["onnx", "scripted", "exported"])
def test_transformer_block_equals_a_narrower_one(kind, tmp_path):
    x = torch.from_numpy(create_input(2, 5, 6))
    if kind == "onnx":
        path = export_onnx(Block(), x, tmp_path / "block.onnx", opset_version=14, **DYNAMIC_BATCH)
    else:
        path = save_model(Block().eval(), x, kind, tmp_path)
    options = "{}" if kind == "onnx" else "{module = true}"
    results = run_lua(REMOVE_APPROXIMATELY.format(path=path, options=options), {"x": x})

    def apply_linear(name, values):
        return F.linear(values, results[f"{name}.weight"], results[f"{name}.bias"])

    h = apply_linear("first", x)
    qkv = apply_linear("qkv", F.layer_norm(h, [8], results["norm.weight"], results["norm.bias"]))
    heads = F.scaled_dot_product_attention(*qkv.reshape(2, 5, 3, 2, 4).permute(2, 0, 3, 1, 4))
    expected = apply_linear("last", h + apply_linear("projection", heads.transpose(1, 2).flatten(2)))
    assert_close(results["output"], expected, "output", atol=1e-5)
