-- Import and export of synthetic ONNX files. tests/parity compares operators and real models with ONNX
-- Runtime.
local files = require "shears.files"
local lu = require "luaunit"
local onnx_files = require "onnx_files"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local encode_model, integers = onnx_files.make_file, onnx_files.make_int64

local function load(bytes, options)
  local directory <close> = temp_directory.create { ["m.onnx"] = bytes }
  return sh.load(directory:path "m.onnx", options)
end

local function export_and_load(model, options)
  local directory <close> = temp_directory.create()
  sh.save(model, directory:path "m.onnx", options)
  return sh.load(directory:path "m.onnx")
end

local function join_names(iterator)
  local names = {}
  for name in iterator do
    names[#names + 1] = name
  end
  return table.concat(names, " ")
end

local MLP = encode_model({ { "x", { 1, 2 } }, { "gain", {} } }, {
  { "Mul", "hidden gain", "y" }, -- out of order
  { "Sub", "x mean", "centered" },
  { "MatMul", "centered dense/kernel:0", "product" },
  { "Add", "dense/bias:0 product", "hidden" },
}, {
  mean = sh.tensor { 1, 1 },
  ["dense/kernel:0"] = sh.tensor { { 1, 2, 3 }, { 4, 5, 6 } },
  ["dense/bias:0"] = sh.tensor { 10, 20, 30 },
})

function tests.test_import_converts_weights_to_layers()
  local state = sh.get_rng_state()
  local model = load(MLP)
  lu.assertTrue(sh.get_rng_state():equal(state))
  lu.assertEquals(join_names(model:named_parameters()), "dense.weight dense.bias")
  lu.assertEquals(join_names(model:named_buffers()), "mean")
  lu.assertTrue(model.dense:is_a(sh.nn.Linear))
  support.assert_same(model(sh.tensor { { 2, 3 }, { 1, 1 } }, 2), { { 38, 64, 90 }, { 20, 40, 60 } })
  support.assert_fails("x: expected shape [1, 2], at any batch, got", model, sh.ones(1, 3), 2)
  support.assert_fails("expected the model's 2 inputs (x, gain), got 1", model, sh.ones(1, 2))
end

function tests.test_pruned_import_survives_copy_save_and_export()
  local model = load(MLP)
  sh.prune.l1_unstructured(model.dense, "weight", 0.5)
  for _, copy_model in ipairs { sh.deepcopy, round_trip.save_and_load, export_and_load } do
    local copy = copy_model(model)
    support.assert_same(copy(sh.tensor { { 2, 3 }, { 1, 1 } }, 1), { { 18, 30, 42 }, { 10, 20, 30 } })
    lu.assertEquals(copy.onnx_interface.metadata, { joints = "hip,knee" })
    lu.assertEquals(copy.onnx_interface.inputs[1].shape, { 1, 2 })
  end
  local renamed =
    export_and_load(model, { output_names = { "torque" }, batch_dims = { x = 1 }, metadata = { by = "us" } })
  lu.assertEquals(
    renamed.onnx_interface.outputs[1],
    { name = "torque", dtype = "float32", shape = { "batch", 3 }, batch_dim = 1 }
  )
  lu.assertEquals(renamed.onnx_interface.metadata, { joints = "hip,knee", by = "us" })
end

function tests.test_export_includes_added_hooks_and_layers()
  local model = load(MLP)
  model.dense:register_forward_hook(function(_, _, y)
    return -y
  end)
  support.assert_same(export_and_load(model)(sh.ones(1, 2), 1), { { -10, -20, -30 } })
  model = load(MLP)
  model.dense = sh.nn.Sequential { model.dense, sh.nn.ReLU6() }
  support.assert_same(export_and_load(model)(sh.ones(1, 2), 1), { { 6, 6, 6 } })
end

function tests.test_export_accepts_duplicate_output()
  local model = export_and_load(load(encode_model({}, { { "Neg", "w", "y" } }, { w = sh.ones(1) }, "y y")))
  support.assert_same(sh.cat { model() }, { -1, -1 })
end

function tests.test_import_ties_bias_only_with_weight()
  local model = load(encode_model({ { "x", { 1, 2 } } }, {
    { "Gemm", "x w first", "a" },
    { "Gemm", "a w second", "b" },
    { "Gemm", "b w second", "y" },
  }, { w = sh.eye(2), first = sh.tensor { 1, 2 }, second = sh.tensor { 2, 1 } }))
  lu.assertEquals(join_names(model:named_parameters()), "w.weight w.bias w_2.bias")
  support.assert_same(model(sh.zeros(1, 2)), { { 5, 4 } })
end

function tests.test_outputs_option_selects_subgraph()
  local model = load(MLP, { outputs = { "product", "centered" } })
  local product, centered = model(sh.tensor { { 2, 3 } })
  support.assert_same(product, { { 9, 12, 15 } })
  support.assert_same(centered, { { 1, 2 } })
  support.assert_fails(
    'unknown value "prodcut"; did you mean "product"',
    load,
    MLP,
    { outputs = { "prodcut" } }
  )
end

local UNSUPPORTED = encode_model({ { "x", { "batch", 2 } } }, {
  { "Relu", "x", "a", slope = 2.0 },
  { "Wobble", "a", "b", "com.example", by = 3 },
  { "Cast", "b", "c", to = 8 },
  { "Pad", "c", "y", mode = "mirror" },
  { "Unneeded", "x", "d" },
})

function tests.test_import_lists_all_unsupported_nodes_in_one_error()
  local _, message = pcall(load, UNSUPPORTED)
  local lines = {}
  for line in message:gmatch "\n  ([^\n]*)" do
    lines[#lines + 1] = line
  end
  lu.assertEquals(#lines, 4, message)
  lu.assertStrContains(lines[1], [[Relu 'a': attributes: unknown option "slope"]])
  lu.assertStrContains(lines[2], "com.example.Wobble 'b': unsupported operator")
  lu.assertStrContains(lines[3], "Cast 'c': unsupported element type string")
  lu.assertStrContains(lines[4], 'got "mirror"')
end

function tests.test_register_adds_custom_operator()
  local bytes = encode_model({ { "x", { 1, 2 } } }, { { "Wobble", "x", "y", "com.example", by = 3 } })
  sh.onnx.register("Wobble", function(attributes, x)
    return x * attributes.by
  end, { domain = "com.example" })
  local model = export_and_load(load(bytes))
  sh.onnx.register("Wobble", nil, "com.example")
  support.assert_same(round_trip.save_and_load(model)(sh.ones(2, 2)), sh.full({ 2, 2 }, 3))
  support.assert_same(sh.compile(model)(sh.ones(1, 2)), { { 3, 3 } })
  support.assert_fails("unsupported operator", load, bytes)
end

local function encode_add_model(weight)
  weight.name, weight.dims = "w", weight.dims or { 2 }
  return encode_model({ { "x", { 2 } } }, { { "Add", "x w", "y" } }, { weight })
end

function tests.test_import_reads_typed_data_fields()
  for _, weight in ipairs {
    { data_type = 1, float_data = { string.pack("<f", 1), string.pack("<f", -2) } },
    { data_type = 11, double_data = { string.pack("<dd", 1, -2) } },
    { data_type = 10, int32_data = { "\x80\x78\x80\x80\x03" } }, -- the bits 0x3C00 and 0xC000
    { data_type = 7, int64_data = { "\x01\xFE" .. ("\xFF"):rep(8) .. "\x01" } },
  } do
    support.assert_same(load(encode_add_model(weight))(sh.zeros(2)), { 1, -2 })
  end
  support.assert_fails(
    "the tensor 'w': expected 8 bytes",
    load,
    encode_add_model { data_type = 1, raw_data = "1234" }
  )
  support.assert_fails(
    "the tensor 'w'",
    load,
    encode_add_model { data_type = 1, dims = { 1 << 40, 1 << 40 } }
  )
end

function tests.test_external_data_outside_model_directory_is_rejected()
  local data = "skip" .. string.pack("<ff", 1, -2)
  local directory <close> = temp_directory.create { ["outside.bin"] = data }
  directory:shell "mkdir model && cp outside.bin model/w.bin && ln -s ../outside.bin model/link.bin"
  local function load_external(location, offset)
    local entries = { { key = "location", value = location }, { key = "offset", value = offset or "4" } }
    directory:write(
      "model/m.onnx",
      encode_add_model { data_type = 1, data_location = 1, external_data = entries }
    )
    return (sh.load(directory:path "model/m.onnx"))
  end
  support.assert_same(load_external "w.bin"(sh.zeros(2)), { 1, -2 })
  local paths = select(2, files.read(directory:path "model/m.onnx")).paths
  lu.assertEquals({ #paths, paths[1] }, { 2, directory:path "model/m.onnx" })
  lu.assertStrMatches(paths[2], ".*/model/w%.bin")
  support.assert_fails("is outside the model's directory", load_external, "../outside.bin")
  support.assert_fails("is outside the model's directory", load_external, directory:path "outside.bin")
  support.assert_fails("links outside the model's directory", load_external, "link.bin")
  support.assert_fails("is missing; keep that file next to the model", load_external, "missing.bin")
  support.assert_fails("is truncated", load_external, "w.bin", "8")
end

function tests.test_damaged_file_loads_or_raises_clear_error()
  local directory <close> = temp_directory.create()
  local function try_load(bytes)
    directory:write("m.onnx", bytes)
    local ok, message = pcall(sh.load, directory:path "m.onnx")
    if not ok then
      lu.assertStrContains(message, "m.onnx: ")
      lu.assertNil(
        message:match "attempt to" or message:match "bad argument" or message:match "%[shears%]",
        message
      )
    end
    return ok
  end
  for position = 3, #MLP - 30 do
    lu.assertFalse(try_load(MLP:sub(1, position)))
    try_load(
      MLP:sub(1, position - 1)
        .. string.char(MLP:byte(position) ~ (1 << position % 8))
        .. MLP:sub(position + 1)
    )
  end
  support.assert_fails(
    "depends on itself",
    load,
    encode_model({}, { { "Neg", "a", "y" }, { "Neg", "y", "a" } })
  )
  support.assert_fails([[Neg 'y': input "a" is undefined]], load, encode_model({}, { { "Neg", "a", "y" } }))
end

function tests.test_batching_handles_batch_dependent_nodes()
  local model = load(encode_model({ { "x", { 1, 2 } } }, {
    { "Concat", "x tail", "joined", axis = 1 },
    { "Squeeze", "joined", "vector" },
    { "Mul", "vector vector", "squares" },
    { "ReduceSum", "squares", "total" },
    { "Shape", "joined", "shape" },
    { "Div", "vector total", "shares" },
    { "Reshape", "shares shape", "y" },
  }, { tail = sh.tensor { { 0, 2 } } }))
  support.assert_close(
    model(sh.tensor { { 0, 0 }, { 2, 0 }, { 0, 4 } }),
    { { 0, 0, 0, 0.5 }, { 0.25, 0, 0, 0.25 }, { 0, 0.2, 0, 0.1 } }
  )
end

function tests.test_random_node_draws_per_sample()
  local model = load(
    encode_model(
      { { "x", { 1, 2 } } },
      { { "RandomNormal", "", "noise", shape = { 1, 2 } }, { "Add", "x noise", "y" } }
    )
  )
  local y = model(sh.zeros(2, 2))
  lu.assertFalse(y[1]:equal(y[2]))
end

function tests.test_fixed_batch_above_one_runs_any_batch()
  local flat = { { "Reshape", "x size", "y" } }
  local model = load(encode_model({ { "x", { 4, 1, 2 } } }, flat, { size = integers { 4, 2 } }))
  local x = sh.randn(7, 1, 2)
  support.assert_same(model(x), x:squeeze(2))
  local batch_dependent = load(encode_model({ { "x", { 4, 2 } } }, { { "Softmax", "x", "y", axis = 0 } }))
  support.assert_fails("x: expected shape [4, 2], got", batch_dependent, sh.ones(8, 2))
end

function tests.test_import_keeps_fourier_basis_as_buffer_and_ties_shared_weights()
  local angles = sh.outer(sh.arange(17.0), sh.arange(32.0)) * (math.pi / 16)
  local window = (sh.arange(32.0) * (math.pi / 32)):sin():square()
  local model = load(encode_model({ { "x", { 1, 1, 32 } } }, {
    { "Conv", "x stft", "spectrum" },
    { "Conv", "x learned.weight", "a" },
    { "Conv", "x learned.weight", "b", strides = { 2 } },
    { "Sum", "spectrum a b", "y" },
  }, {
    stft = (sh.cat { angles:cos(), angles:sin() } * window):unsqueeze(2),
    ["learned.weight"] = sh.randn(34, 1, 32),
  }))
  lu.assertEquals(join_names(model:named_buffers()), "stft")
  lu.assertEquals(join_names(model:named_parameters()), "learned.weight")
  lu.assertIs(model.learned_2.weight, model.learned.weight)
end

function tests.test_split_weight_halves_are_not_tied()
  local model = load(encode_model({ { "x", { 1, 2 } } }, {
    { "Split", "both.weight", "first second" },
    { "Gemm", "x first zeros", "a" },
    { "Gemm", "a second zeros", "y" },
  }, { ["both.weight"] = sh.arange(8.0):view(4, 2), zeros = sh.zeros(2) }))
  lu.assertEquals(join_names(model:named_parameters()), "both.weight both.bias both_2.weight both_2.bias")
end

function tests.test_export_uses_modified_constants()
  local nodes =
    { { "Gemm", "x fc.weight", "a", transB = 1 }, { "Reshape", "a size", "b" }, { "ReduceSum", "b", "y" } }
  local model = load(
    encode_model({ { "x", { 1, 2 } } }, nodes, { ["fc.weight"] = sh.ones(3, 2), size = integers { 3, 1 } })
  )
  model.fc.weight = sh.nn.Parameter(sh.ones(2, 2))
  model.forward.nodes[2].arguments[2] = integers { 2, 1 }
  for _, narrower in ipairs { model, export_and_load(model) } do
    support.assert_same(narrower(sh.tensor { { 1, 2 }, { 3, 4 } }), { { 6 }, { 14 } })
  end
end

function tests.test_if_on_input_runs_and_compiles()
  local function make_branch(op_type)
    return onnx_files.make_graph({}, { { op_type, "x", op_type } }, {}, op_type)
  end
  local nodes = { { "If", "flag", "y", then_branch = make_branch "Neg", else_branch = make_branch "Abs" } }
  local model = export_and_load(load(encode_model({ { "x", { 1, 2 } }, { "flag", {}, "bool" } }, nodes)))
  local x = sh.tensor { { 1, -2 } }
  for _, run in ipairs { model, sh.compile(model) } do
    support.assert_same(run(x, sh.tensor(true)), { { -1, 2 } })
    support.assert_same(run(x, sh.tensor(false)), { { 1, 2 } })
  end
end

function tests.test_failed_export_keeps_existing_file()
  local directory <close> = temp_directory.create { ["m.onnx"] = "old" }
  local total = sh.zeros(1, 2)
  local ok, message = pcall(sh.save, function(x)
    total:add_(1)
    return x:sum():item() > 0 and x:cumprod(2) or x
  end, directory:path "m.onnx", { example = sh.ones(1, 2), batch_dims = false })
  lu.assertFalse(ok)
  lu.assertStrMatches(
    message,
    ".*_test.lua:%d+: add_ writes to a tensor.*Lua reads a value.*cumprod: no ONNX export rule.*"
  )
  support.assert_fails("it needs an input: {example = x}", sh.save, sh.nn.ReLU(), directory:path "m.onnx")
  lu.assertEquals(directory:read "m.onnx", "old")
end

function tests.test_export_reports_static_batch()
  local function model(x)
    return x:view(2, 2)
  end
  local warnings = round_trip.capture_warnings(function()
    lu.assertEquals(
      export_and_load(model, { example = sh.ones(1, 4) }).onnx_interface.inputs[1].shape,
      { 1, 4 }
    )
  end)
  lu.assertStrContains(warnings, "the batch cannot be dynamic: at size 2 the model fails")
  support.assert_fails(
    "the batch cannot be dynamic",
    export_and_load,
    model,
    { example = sh.ones(1, 4), batch_dims = 1 }
  )
end

function tests.test_quantized_import_accepts_any_batch()
  local model, x = load(MLP, { outputs = { "hidden" } }), sh.rand(16, 2) + 1
  local expected = model(x)
  sh.quant.prepare_qat(model, sh.quant.qconfig "qnnpack", { example = x })
  model:train()(x)
  local copy = export_and_load(sh.quant.convert(model):eval())
  lu.assertEquals(
    copy.onnx_interface.inputs[1],
    { name = "x", dtype = "float32", shape = { 1, 2 }, batch_dim = 1 }
  )
  support.assert_close(copy(x), expected, 0.02)
end

return tests
