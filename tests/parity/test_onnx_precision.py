"""Imports, exports and plans at the limits of the number types, against ONNX Runtime and NumPy."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx_harness import Job, assert_agree, run_job, run_peer
from test_onnx_weights import create_floats, create_levels, create_model

IN_PLAN = "return sh.compile(sh.load(path), { batch_dims = false })(table.unpack(inputs))"


def import_and_run(directory, model, example, code=Job.code):
    return run_job(directory, Job(model, [example], code)).results[0]


def export_and_run(directory, expression, example):
    code = f"""local function model(x) return {expression} end
    sh.save(model, exported, {{ example = inputs[1], batch_dims = false }})"""
    return run_peer(run_job(directory, Job(None, [example], code)).exported, [example])[0]


@pytest.mark.parametrize(
    ("size", "scale", "expected"), [(5, 1.4, 7), (10, 0.7, 7), (20, 1.3, 26), (40, 0.9, 36)]
)
def test_resize_computes_its_size_in_float32(size, scale, expected, tmp_path):
    example = create_floats(1, 1, size)
    weights = {"roi": np.float32([]), "scales": np.float32([1, 1, scale])}
    model = create_model([("Resize", "x roi scales", "y", {"mode": "linear"})], weights, example)
    actual = import_and_run(tmp_path, model, example)
    assert actual.shape == (1, 1, expected)
    assert_agree([actual], run_peer(model, [example]))


@pytest.mark.parametrize(
    ("node", "left_shape", "right_shape"),
    [
        (("MatMul", "x w", "y"), (2, 3, 70), (70, 4)),
        (("MatMul", "x w", "y"), (70,), (2, 70, 4)),
        (("MatMul", "x w", "y"), (3, 70), (70,)),
        (("Gemm", "x w", "y"), (3, 70), (70, 4)),
        (("Einsum", "x w", "y", {"equation": "ij,jk->ik"}), (3, 70), (70, 4)),
    ],
)
def test_integer_products_are_exact(node, left_shape, right_shape, tmp_path):
    left, right = (create_levels(*shape, dtype=np.int64) * 4097 for shape in (left_shape, right_shape))
    model = create_model([node], {"w": right}, left, output_type=TensorProto.INT64)
    np.testing.assert_array_equal(import_and_run(tmp_path, model, left), left @ right)


@pytest.mark.parametrize(("expression", "expected"), [("x:argmax(2)", [1, 0]), ("x:argmin(2)", [0, 1])])
def test_exported_integer_argmax_is_exact(expression, expected, tmp_path):
    assert export_and_run(tmp_path, expression, np.array([[0, 1], [1, 0]]) + 2**24).tolist() == expected


@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_exported_expm1_and_log1p_keep_their_digits(name, tmp_path):
    magnitudes = np.geomspace(1e-20, 0.9, 300)
    example = np.float32([*magnitudes, *-magnitudes, 0, 0.25, 0.2501, 50, np.inf])
    expected = getattr(np, name)(example.astype(np.float64))
    np.testing.assert_allclose(export_and_run(tmp_path, f"x:{name}()", example), expected, rtol=1e-6)


def test_imported_asinh_covers_all_floats(tmp_path):
    example = np.float32([0, 1e-8, -0.5, 3, 1e9, 2e9, -1e20, 3e38, np.inf, -np.inf])
    actual = import_and_run(tmp_path, create_model([("Asinh", "x", "y")], {}, example), example)
    np.testing.assert_allclose(actual, np.arcsinh(example), rtol=1e-6)


@pytest.mark.parametrize("code", [Job.code, IN_PLAN])
@pytest.mark.parametrize("element_type", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_cast_to_16_bits_and_back_rounds(element_type, code, tmp_path):
    ties = [*range(2040, 2060), *range(250, 270), 65519, 65520, 3.39e38, 3.4e38, np.inf, 0, 1.5 * 2**-24]
    values = np.float32([*ties, *np.geomspace(1e-9, 1e6, 500)])
    example = np.concatenate([values, -values])
    nodes = [("Cast", "x", "h", {"to": element_type}), ("Identity", "h", "i"), ("Cast", "i", "y", {"to": 1})]
    with np.errstate(over="ignore"):
        expected = example.astype(onnx.helper.tensor_dtype_to_np_dtype(element_type)).astype(np.float32)
    np.testing.assert_array_equal(
        import_and_run(tmp_path, create_model(nodes, {}, example), example, code), expected
    )


@pytest.mark.parametrize("has_layer", [False, True])
def test_plan_of_quantize_linear_divides(has_layer, tmp_path):
    halves = ((np.arange(-100, 100) + 0.5) * 0.007).astype(np.float32)
    example = np.stack([np.nextafter(halves, -9), halves, np.nextafter(halves, 9)])
    nodes = [
        ("QuantizeLinear", "x scale zero", "q"),
        ("DequantizeLinear", "q scale zero", "a" if has_layer else "y"),
    ]
    weights = {"scale": np.float32(0.007), "zero": np.int8(0), "w": np.eye(200, dtype=np.float32)}
    model = create_model(nodes + [("MatMul", "a w", "y")] * has_layer, weights, example)
    assert_agree([import_and_run(tmp_path, model, example, IN_PLAN)], run_peer(model, [example]), 1e-5)


def test_initializer_that_is_an_input_can_be_overridden_after_export(tmp_path):
    example, weights = (
        create_floats(1, 4),
        {"W": create_floats(4, 3), "log_gain": create_floats(3), "c": np.float32(1)},
    )
    nodes = [("MatMul", "x W", "a"), ("Exp", "log_gain", "gain"), ("Mul", "a gain", "b"), ("Add", "b c", "y")]
    model = create_model(nodes, weights, example)
    for name, values in weights.items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, values.shape))
    job = run_job(tmp_path, Job(model, [example], "sh.save(sh.load(path), exported)"))
    feed = {"x": example} | {name: np.asarray(values * 2) for name, values in weights.items()}
    expected = example @ feed["W"] * np.exp(feed["log_gain"]) + 2
    assert_agree(onnxruntime.InferenceSession(job.exported).run(None, feed), [expected])


QUANTIZE = """
sh.quant.prepare(model, %s, { example = inputs[1] })
sh.quant.calibrate(model, inputs[1] * %s)
sh.save(sh.quant.convert(model):eval(), exported, { example = inputs[1] })
return (model(inputs[1]))
"""
PER_CHANNEL = 'sh.quant.qconfig("qnnpack", { weight = { qscheme = "per_channel_symmetric" } })'
NETWORKS = {
    "QGemm": ("nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 4)", (64, 32)),
    "QLinearConv": ("nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Conv2d(16, 4, 3)", (4, 8, 8, 8)),
}


@pytest.mark.parametrize("qconfig", ['"x86"', '"qnnpack"', PER_CHANNEL])
@pytest.mark.parametrize("kernel", NETWORKS)
def test_int8_export_is_exact_on_integer_kernels(kernel, qconfig, tmp_path):
    """The first layer has empty rows with large biases, and the inputs exceed the calibrated range."""
    layers, shape = NETWORKS[kernel]
    code = f"""local nn = sh.nn
    local model = nn.Sequential {{ {layers} }}
    model[1].bias = sh.rand(#model[1].bias) * 3
    sh.prune.ln_structured(model[1], "weight", 0.25, 2, 1)"""
    job = run_job(tmp_path, Job(None, [create_floats(*shape)], code + QUANTIZE % (qconfig, 0.8)))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 4
    (actual,) = onnxruntime.InferenceSession(job.exported, options).run(None, {"input1": job.inputs[0]})
    assert [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node].count(kernel) == 2
    assert np.linalg.norm(actual - job.results[0]) < 0.01 * np.linalg.norm(job.results[0])


def test_plan_of_reimported_int8_export_has_only_its_layers(tmp_path):
    code = f"local nn = sh.nn local model = nn.Sequential {{ {NETWORKS['QGemm'][0]} }}"
    job = run_job(tmp_path, Job(None, [create_floats(64, 32)], code + QUANTIZE % ('"x86"', 1)))
    code = """local plan = sh.compile(sh.load(path), { max_batch = 64 })
    return plan(inputs[1]), sh.tensor(#plan:profile())"""
    (tmp_path / "plan").mkdir()
    actual, step_count = run_job(tmp_path / "plan", Job(job.exported, job.inputs, code)).results
    assert step_count <= 3  # two layers, and the rounding of the output
    assert np.isclose(actual, job.results[0], atol=1e-5).mean() > 0.97


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("layer", ["LSTM(4, 5, {", "GRU(4, 5, {", 'RNN(4, 5, { nonlinearity = "relu",'])
def test_bidirectional_layer_is_one_node(layer, is_quantized, tmp_path):
    code = f"""local model = sh.nn.Module()
    model.rnn = sh.nn.{layer} num_layers = 2, bidirectional = true, batch_first = true }})
    function model:forward(x) return (self.rnn(x)) end """
    if is_quantized:
        code += QUANTIZE % ('sh.quant.qconfig("x86", { activation = false })', 1)
    else:
        code += "sh.save(model, exported, { example = inputs[1] }) return model(inputs[1])"
    job = run_job(tmp_path, Job(None, [create_floats(3, 6, 4)], code))
    graph = onnx.load(job.exported).graph
    directions = [a.s for node in graph.node for a in node.attribute if a.name == "direction"]
    assert directions == [b"bidirectional"] * 2
    matrices = [tensor for tensor in graph.initializer if len(tensor.dims) > 1 and "weight" in tensor.name]
    assert [tensor.data_type for tensor in matrices] == [
        TensorProto.INT8 if is_quantized else TensorProto.FLOAT
    ] * 4
    assert_agree(run_peer(job.exported, job.inputs), job.results, 1e-5)


@pytest.mark.parametrize("export_options", ["{}", "{ batch_dims = false }"])
def test_float64_time_stamps_keep_their_digits(export_options, tmp_path):
    example = np.array([[1700000030.25, 1700000000.75]])
    nodes = [("Sub", "x start", "a"), ("Greater", "x limit", "b"), ("Where", "b a x", "y")]
    weights = {"start": np.array([1700000000.5, 1700000001.5]), "limit": np.array(1700000001.0)}
    model = create_model(nodes, weights, example, TensorProto.DOUBLE)
    code = f"sh.save(sh.load(path), exported, {export_options}) {Job.code}"
    job = run_job(tmp_path, Job(model, [example], code))
    assert (
        job.results[0].tolist() == run_peer(job.exported, [example])[0].tolist() == [[29.75, 1700000000.75]]
    )
    with pytest.raises(AssertionError, match="loses the digits of a float64"):
        import_and_run(tmp_path, model, example, IN_PLAN)


def test_float64_network_trains_and_compiles(tmp_path):
    example = create_floats(1, 4).astype(np.float64)
    nodes = [("Sub", "x mean", "a"), ("MatMul", "a w", "b"), ("Tanh", "b", "c"), ("Mul", "c gain", "y")]
    weights = {
        "mean": example[0] / 2,
        "w": create_floats(4, 3).astype(np.float64),
        "gain": np.array([1.0, 2, 3]),
    }
    model = create_model(nodes, weights, example, TensorProto.DOUBLE)
    code = """local model = sh.load(path)
    model(inputs[1]):sum():backward()
    return model(inputs[1]), sh.compile(model)(inputs[1]:float()), model.w.weight.grad"""
    actual, from_plan, gradient = run_job(tmp_path, Job(model, [example], code)).results
    assert_agree([actual, from_plan], run_peer(model, [example]) * 2)
    assert gradient.any()


@pytest.mark.parametrize(
    "expression",
    [
        "x:sin() + x:cos() + x:tan()",
        "x:floor() + x:ceil() - x:round() - x:trunc() + x:relu() - x",
        "x:matmul(sh.tensor({ { 1 }, { -1 } }, 'float64'))",
        "(x:sqrt():square() + x:log():exp() + x:reciprocal():rsqrt():square()) - 3 * x + 1",
        "x:softmax(2) + x:log_softmax(2)",
        "x:norm(2, 2) - x:norm(1, 2) / 2 ^ 0.5 + 1",
        "(x - x:mean(2, true)):atan():asin():erf()",
    ],
)
def test_export_keeps_float64(expression, tmp_path):
    example = np.array([[1700000000.25, 1700000000.75]])
    expected = run_job(tmp_path, Job(None, [example], f"local x = inputs[1] return {expression}")).results
    actual = export_and_run(tmp_path, expression, example)
    assert actual.dtype == np.float64
    assert_agree([actual], expected)


def test_imported_layer_rejects_lost_digits(tmp_path):
    example = np.array([[100.3, 100.1]])
    weights = {"w": np.array([[1.0], [-1.0]])}
    model = create_model([("MatMul", "x w", "y")], weights, example, TensorProto.DOUBLE)
    assert_agree([import_and_run(tmp_path, model, example)], run_peer(model, [example]))
    with pytest.raises(AssertionError, match="layers compute in float32"):
        import_and_run(tmp_path, model, example + 1700000000)
