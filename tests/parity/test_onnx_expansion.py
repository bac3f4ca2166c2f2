"""Functions, loops, and fused and quantized operators, against ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_harness import Job, assert_agree, run_job, run_peer
from onnxruntime import quantization

generator = np.random.default_rng(0)

# Returns the outputs of the model, of its plan and of the pruned model, and then two counts of weights.
PIPELINE = """
local model = sh.load(path)
local results = { model(table.unpack(inputs)) }
local function append(...) table.move({ ... }, 1, select("#", ...), #results + 1, results) end
sh.save(model, exported .. ".dense.onnx")
append(sh.compile(model, { example = inputs, state = false })(table.unpack(inputs)))
local weight_count, zero_count = 0, 0
if HAS_WEIGHTS then
  sh.Pruner(model, { sparsity = 0.5 }):step()
  for _, layer in ipairs(model:modules()) do
    for _, name in ipairs { "weight", "weight_ih_l0", "weight_hh_l0" } do
      local weight = layer[name]
      if weight and weight:dim() > 1 then
        weight_count, zero_count = weight_count + weight:numel(), zero_count + weight:eq(0):sum():item()
      end
    end
  end
end
sh.save(model, exported)
append(model(table.unpack(inputs)))
append(sh.tensor { weight_count, zero_count })
return table.unpack(results)
"""


@dataclass
class Case:
    """`graph` is in ONNX's text syntax. `weights` has a shape for random floats, or an array, by name."""

    graph: str
    weights: dict
    weight_count: int
    opset: int = 17
    inputs: dict | None = None  # those that are not random
    tolerance: float = 1e-4


def create_normal(shape):
    return generator.standard_normal(shape, dtype=np.float32) * np.float32(0.5)


def create_levels(*shape):
    return generator.integers(-60, 60, shape, dtype=np.int8)


def create_bytes(*shape):
    return generator.integers(0, 256, shape, dtype=np.uint8)


def build_model(case):
    header = f'<ir_version: 10, opset_import: ["": {case.opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(header + case.graph)
    for name, value in case.weights.items():
        array = create_normal(value) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    return model


def create_inputs(model, fixed=None):
    inputs = []
    for port in model.graph.input:
        declared = port.type.tensor_type
        shape = [dim.dim_value or 1 for dim in declared.shape.dim]
        values = fixed[port.name] if port.name in (fixed or {}) else create_normal(shape)
        inputs.append(np.asarray(values, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)))
    return inputs


FUNCTION = '<domain: "local", opset_import: ["": 17, "local": 1]>'
ATTENTION_WEIGHTS = {"w": (8, 24), "b": (24,)}
CACHES = {"cos": (9, 2), "sin": (9, 2)}
CASES = {
    "function": Case(
        f"""g (float[1, 8] x) => (float[1, 8] y) {{
          t = local.Pair <slope = 0.3> (x, u, b)
          s = local.Layer (t, v)
          y = local.Pair <slope = 0.6> (s, u, b) }}
        {FUNCTION} Layer <alpha: float = 0.1> (x, w, b) => (y) {{
          t = Gemm (x, w, b)
          unused = Unique (t)
          y = LeakyRelu <alpha: float = @alpha> (t) }}
        {FUNCTION} Pair <slope> (x, w, b) => (y) {{
          t = local.Layer <alpha: float = @slope> (x, w, b)
          y = Add (t, x) }}""",
        {"u": (8, 8), "v": (8, 8), "b": (8,)},
        128,
    ),
    "loop": Case(
        """g (float[1, 8] x) => (float[1, 8] y, float[3, 1, 8] all) {
          y, all = Loop (n, "", x) <body = step (int64 i, bool go, float[1, 8] s)
            => (bool on, float[1, 8] t, float[1, 8] o) {
            m = MatMul (s, w)
            f = Cast <to = 1> (i)
            a = Add (m, x)
            t = Tanh (a)
            o = Mul (t, f)
            on = Identity (go) }> }""",
        {"n": np.int64(3), "w": (8, 8)},
        64,
    ),
    "while_with_sequence": Case(
        """g (float[1, 4, 8] x) => (float[1, 4, 8] y) {
          rows = SplitToSequence <axis = 1, keepdims = 0> (x)
          n = SequenceLength (rows)
          empty = SequenceEmpty ()
          list = Loop ("", yes, empty) <body = step (int64 i, bool go, seq(float[1, 8]) s)
            => (bool on, seq(float[1, 8]) t) {
            row = SequenceAt (rows, i)
            m = MatMul (row, w)
            t = SequenceInsert (s, m)
            count = SequenceLength (t)
            on = Less (count, n) }>
          y = ConcatFromSequence <axis = 1, new_axis = 1> (list) }""",
        {"yes": np.bool_(True), "w": (8, 8)},
        64,
    ),
    "scan": Case(
        """g (float[1, 5, 4] x, float[1, 8] h) => (float[1, 8] last, float[1, 5, 8] y) {
          last, y = Scan (h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[1, 8] s, float[1, 4] row) => (float[1, 8] t, float[1, 8] o) {
              a = MatMul (row, u)
              b = Gemm (s, v, a)
              t = Tanh (b)
              o = Identity (t) }> }""",
        {"u": (4, 8), "v": (8, 8)},
        96,
    ),
    "fused_conv": Case(
        """g (float[1, 4, 5, 5] x) => (float[1, 4, 5, 5] y) {
          s = com.microsoft.FusedConv
            <activation = "Clip", activation_params = [-0.5, 1.0], pads = [1, 1, 1, 1], group = 2> (x, u, b)
          y = com.microsoft.FusedConv
            <activation = "HardSigmoid", activation_params = [0.3, 0.4]> (s, v, b, x) }""",
        {"u": (4, 2, 3, 3), "v": (4, 4, 1, 1), "b": (4,)},
        88,
        opset=11,
    ),
    "fused_products": Case(
        """g (float[1, 8] x) => (float[1, 8] y) {
          s = com.microsoft.FusedGemm <activation = "LeakyRelu", activation_alpha = 0.2, transB = 1> (x, u, b)
          t = com.microsoft.FusedMatMul <alpha = 0.5, transB = 1> (s, v)
          p = com.microsoft.FusedMatMul <alpha = 0.3, transA = 1> (t, x)
          q = com.microsoft.BiasGelu (p, b)
          r = com.microsoft.FastGelu (q, b)
          z = com.microsoft.QuickGelu (r)
          y = MatMul (x, z) }""",
        {"u": (8, 8), "v": (8, 8), "b": (8,)},
        128,
    ),
    "encoder": Case(
        """g (int32[1, 5] ids, int32[1, 5] kinds, int32[1, 5] mask)
            => (float[1, 5, 8] y, float[1, 5, 8] sum) {
          x, lengths = com.microsoft.EmbedLayerNormalization
            (ids, kinds, words, positions, segments, gamma, beta, mask)
          a = com.microsoft.Attention <num_heads = 2> (x, w, b, lengths)
          n = com.microsoft.SkipLayerNormalization <epsilon = 1e-5> (a, x, gamma, beta, shift)
          c = com.microsoft.Attention <num_heads = 4, unidirectional = 1> (n, w, b, mask)
          y, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization
            <epsilon = 1e-5> (c, n, gamma, shift) }""",
        {"words": (7, 8), "positions": (6, 8), "segments": (2, 8), "gamma": (8,), "beta": (8,), "shift": (8,)}
        | ATTENTION_WEIGHTS,
        312,
        opset=12,
        inputs={"ids": [[1, 6, 3, 0, 0]], "kinds": [[0, 1, 1, 0, 0]], "mask": [[1, 1, 1, 0, 0]]},
    ),
    "attention_with_past": Case(
        """g (float[1, 2, 8] x, float[2, 1, 2, 3, 4] past)
            => (float[1, 2, 8] y, float[2, 1, 2, 5, 4] present) {
          y, present = com.microsoft.Attention <num_heads = 2, unidirectional = 1> (x, w, b, "", past) }""",
        ATTENTION_WEIGHTS,
        192,
    ),
    "multi_head_attention": Case(
        """g (float[1, 3, 8] x, float[1, 2, 3, 3] bias) => (float[1, 3, 8] y) {
          q = com.microsoft.RotaryEmbedding <interleaved = 1> (x, start, cos, sin)
          y = com.microsoft.MultiHeadAttention <num_heads = 2, scale = 0.7> (q, x, x, b, "", bias) }""",
        {"b": (24,), "start": np.int64([2])} | CACHES,
        0,
    ),
    "group_query_attention": Case(
        """g (float[1, 1, 32] q, float[1, 1, 16] k, float[1, 1, 4, 16] pk, float[1, 1, 4, 16] pv,
          int32[1] last)
          => (float[1, 1, 32] y, float[1, 1, 5, 16] nk, float[1, 1, 5, 16] nv) {
          y, nk, nv = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, do_rotary = 1,
            local_window_size = 3> (q, k, k, pk, pv, last, size, cos, sin) }""",
        {"size": np.int32(5), "cos": (9, 8), "sin": (9, 8)},
        0,
        inputs={"last": [4]},
    ),
    "decoder": Case(
        """g (float[1, 1, 8] x, float[1, 2, 4, 4] cache, int64[1] step)
            => (float[1, 2, 1, 4] y, float[1, 2, 4, 4] keys) {
          t = MatMul (x, w)
          positions = Unsqueeze (step, one)
          r = RotaryEmbedding <num_heads = 2> (t, cos, sin, positions)
          q = Reshape (r, shape)
          keys = TensorScatter (cache, q, step)
          count = Add (step, one)
          y = Attention (q, keys, keys, "", "", "", count) }""",
        {"w": (8, 8), "one": np.int64([1]), "shape": np.int64([1, 2, 1, 4])} | CACHES,
        64,
        opset=24,
        inputs={"step": [2]},
    ),
    "integer_product_without_scale": Case(
        """g (float[1, 8] x) => (float[1, 4] y) {
          q, s, z = DynamicQuantizeLinear (x)
          i = MatMulInteger (q, w, z)
          f = Cast <to = 1> (i)
          y = Mul (f, s) }""",
        {"w": create_levels(8, 4)},
        32,
        tolerance=0.02,
    ),
    "dynamic_product": Case(
        """g (float[1, 8] x)
            => (float[1, 4] y) { y = com.microsoft.DynamicQuantizeMatMul (x, w, s, z, b) }""",
        {"w": create_levels(8, 4), "s": np.float32([0.1, 0.2, 0.3, 0.4]), "z": np.int8([0] * 4), "b": (4,)},
        32,
        opset=11,
        tolerance=0.02,
    ),
    "packed_weights": Case(
        """g (float[1, 40] x) => (float[1, 4] y) {
          h = com.microsoft.MatMulNBits <K = 40, N = 32, bits = 4, block_size = 16> (x, u, us, uz, "", b)
          y = com.microsoft.MatMulNBits <K = 32, N = 4, bits = 4, block_size = 16> (h, v, vs) }""",
        {"u": create_bytes(32, 3, 8), "us": (96,), "uz": create_bytes(64), "b": (32,)}
        | {"v": create_bytes(4, 2, 8), "vs": (4, 2)},
        1408,
    ),
    "real_signal": Case(
        """g (float[1, 32] x) => (float[1, 7, 5, 2] y) { y = STFT (x, hop, "", size) }""",
        {"hop": np.int64(4), "size": np.int64(8)},
        0,
    ),
    "half": Case(
        """g (float16[1, 8] x) => (float16[1, 8] y) { a = MatMul (x, w) t = Tanh (a) y = MatMul (t, w) }""",
        {"w": create_normal((8, 8)).astype(np.float16)},
        64,
        tolerance=3e-3,
    ),
}


def check_pipeline(directory, model, inputs, weight_count, tolerance):
    code = PIPELINE.replace("HAS_WEIGHTS", str(weight_count > 0).lower())
    job = run_job(directory, Job(model, inputs, code))
    expected = run_peer(model, inputs)
    count = len(expected)
    assert_agree(job.results[:count], expected, tolerance)
    assert_agree(job.results[count : 2 * count], expected, tolerance)
    assert_agree(run_peer(directory / "0.out.onnx.dense.onnx", inputs), expected, tolerance)
    assert_agree(job.results[2 * count : -1], run_peer(job.exported, inputs), tolerance)
    assert job.results[-1][0] == weight_count
    assert job.results[-1][1] >= weight_count // 5
    return onnx.load(job.exported)


@pytest.mark.parametrize("name", CASES)
def test_pipeline_matches_peer(name, tmp_path):
    case = CASES[name]
    model = build_model(case)
    inputs = create_inputs(model, case.inputs)
    exported = check_pipeline(tmp_path, model, inputs, case.weight_count, case.tolerance)
    assert not exported.functions
    sizes = [sum(len(tensor.raw_data) for tensor in file.graph.initializer) for file in (exported, model)]
    assert sizes[0] <= sizes[1] + 100


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"attention_with_past"}))
def test_rows_of_a_batch_match_peer(name, tmp_path):
    case = CASES[name]
    model = build_model(case)
    rows = [create_inputs(model, case.inputs) for _ in range(3)]
    job = run_job(tmp_path, Job(model, [np.concatenate(column) for column in zip(*rows, strict=True)]))
    outputs = zip(*(run_peer(model, row) for row in rows), strict=True)
    expected = [np.concatenate(column, column[0].shape.index(1)) for column in outputs]
    assert_agree(job.results, expected, case.tolerance)


def test_state_dict_has_the_files_names(tmp_path):
    graph = """g (float[1, 4] x) => (float[1, 4] y) {
      a = Gemm <transB = 1> (x, "rnn.weight_ih", "rnn.bias_ih")
      y = Gemm <transB = 1> (a, "rnn.weight_hh", "rnn.bias_hh") }"""
    weights = {"rnn.weight_ih": (4, 4), "rnn.weight_hh": (4, 4), "rnn.bias_ih": (4,), "rnn.bias_hh": (4,)}
    model = build_model(Case(graph, weights, 32))
    code = """
    local model = sh.load(path)
    sh.save(model, exported .. ".npz")
    model:load_state_dict(sh.load(exported .. ".npz"))
    model:load_state_dict(model:state_dict())
    return model(table.unpack(inputs))"""
    job = run_job(tmp_path, Job(model, create_inputs(model), code))
    assert_agree(job.results, run_peer(model, job.inputs))
    expected = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    np.testing.assert_equal(dict(np.load(f"{job.exported}.npz")), expected)


NETWORK = Case(
    """g (float[1, 4, 6, 6] x) => (float[1, 4] y) {
      c = Conv <pads = [1, 1, 1, 1]> (x, u, a)
      r = LeakyRelu (c)
      s = Sigmoid (r)
      m = Mul (s, x)
      t = Add (m, r)
      p = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (t)
      q = Concat <axis = 1> (p, p)
      e = GlobalAveragePool (q)
      f = Flatten (e)
      h = MatMul (f, v)
      l = Gemm <transB = 1> (h, w, a)
      y = Softmax (l) }""",
    {"u": (4, 4, 3, 3), "a": (4,), "v": (8, 8), "w": (4, 8)},
    240,
)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": create_normal((1, 4, 6, 6))} for _ in range(8)])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("mode", ["operator", "dynamic"])
def test_files_of_the_peers_quantizer(mode, per_channel, tmp_path):
    source, path = build_model(NETWORK), tmp_path / "quantized.onnx"
    options = {"per_channel": per_channel, "reduce_range": True}
    if mode == "operator":
        options |= {"quant_format": quantization.QuantFormat.QOperator}
        quantization.quantize_static(
            source, path, Samples(), activation_type=quantization.QuantType.QUInt8, **options
        )
    else:
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8, **options)
    model = onnx.load(path)
    exported = check_pipeline(tmp_path, model, create_inputs(model), NETWORK.weight_count, 0.03)
    assert all(
        "int8" in numpy_helper.to_array(t).dtype.name
        for t in exported.graph.initializer
        if np.prod(t.dims) > 8
    )
    assert sum(node.op_type == "MatMulInteger" for node in exported.graph.node) == (
        2 if mode == "dynamic" else 0
    )


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantized_lstm(per_channel, tmp_path):
    graph = """g (float[3, 1, 4] x) => (float[3, 2, 1, 5] y) {
      y = LSTM <hidden_size = 5, direction = "bidirectional"> (x, w, r, b) }"""
    source = build_model(Case(graph, {"w": (2, 20, 4), "r": (2, 20, 5), "b": (2, 40)}, 0))
    quantization.quantize_dynamic(
        source, tmp_path / "quantized.onnx", per_channel=per_channel, reduce_range=True
    )
    model = onnx.load(tmp_path / "quantized.onnx")
    assert model.graph.node[0].op_type == "DynamicQuantizeLSTM"
    check_pipeline(tmp_path, model, create_inputs(model), 180, 0.03)
