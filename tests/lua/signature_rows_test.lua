-- The signature of models with each kind of batch declaration and of state.
local Signature = require "shears.graph.signature"
local Writer = require "shears.onnx.export.writer"
local capture_warnings = require("pruning_helpers").capture_warnings
local create_model = require("shrink_helpers").create_model
local lu = require "luaunit"
local onnx_files = require "onnx_files"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn, integers = sh.nn, onnx_files.make_int64
local assert_close = support.assert_close
local tests = {}

local WEIGHT = sh.arange(12):float():view(4, 3) / 10

-- Ports are `{name, shape, dtype}`.
local function encode_file(inputs, nodes, constants, outputs)
  local graph = onnx_files.make_graph(inputs, nodes, constants)
  for index, output in ipairs(outputs) do
    graph.output[index] = Writer.to_value_info { name = output[1], shape = output[2], dtype = "float32" }
  end
  return onnx_files.encode_model(graph)
end

local function load_file(...)
  local directory <close> = temp_directory.create { ["m.onnx"] = encode_file(...) }
  return sh.load(directory:path "m.onnx")
end

-- y = x WEIGHT, with `x` reshaped to `inner_shape` first.
local function load_product(input_shape, inner_shape, output_shape)
  local nodes = { { "Reshape", "x shape", "a" }, { "MatMul", "a w", "y" } }
  local constants = { shape = integers(inner_shape), w = WEIGHT }
  return load_file({ { "x", input_shape } }, nodes, constants, { { "y", output_shape } })
end

-- y = h_out = x WEIGHT + h_in.
local function encode_accumulator(x_batch, input_batch, output_batch)
  local nodes = { { "MatMul", "x w", "a" }, { "Add", "a h_in", "h_out" }, { "Identity", "h_out", "y" } }
  local inputs = { { "x", { x_batch, 4 } }, { "h_in", { input_batch, 3 } } }
  return encode_file(
    inputs,
    nodes,
    { w = WEIGHT },
    { { "y", { x_batch, 3 } }, { "h_out", { output_batch, 3 } } }
  )
end

function tests.test_each_batch_declaration_gives_same_rows()
  local x = sh.randn(5, 4)
  for _, shapes in ipairs {
    { { 4 }, { 4 }, { 3 } },
    { { 1, 4 }, { 1, 4 }, { 1, 3 } },
    { { 1, 4 }, { -1, 4 }, { "unknown", 3 } },
    { { "batch", 4 }, { 1, 4 }, { "batch", 3 } },
    { { "batch", 4 }, { -1, 4 }, { 1, 3 } },
    { { "?", 4 }, { -1, 4 }, { "?", "?" } },
    { { 2, 4 }, { 2, 4 }, { 2, 3 } },
  } do
    local model = load_product(table.unpack(shapes))
    local signature = Signature.new(model, {}, "test", { x })
    lu.assertEquals({ signature.inputs[1].row_shape, signature.outputs[1].row_shape }, { { 4 }, { 3 } })
    local y = signature:run_rows(model, { x })[1]
    assert_close(y, x:matmul(WEIGHT))
    y:sum():backward()
    assert_close(model:parameters()[1].grad, x:sum(1):expand(3, 4))
    if shapes[1][2] then
      assert_close(model(x), x:matmul(WEIGHT))
      assert_close(sh.compile(model, { max_batch = 5 })(x), x:matmul(WEIGHT))
    end
  end
end

function tests.test_file_that_mixes_rows_runs_each_row_alone()
  local nodes = { { "Softmax", "x", "a", axis = 0 }, { "Mul", "a x", "y" } }
  local model = load_file({ { "x", { "batch", 2 } } }, nodes, {}, { { "y", { "batch", 2 } } })
  local x = sh.randn(3, 2)
  assert_close(model(x), x:softmax(1) * x)
  assert_close(Signature.new(model, {}, "test"):run_rows(model, { x })[1], x)
end

function tests.test_fixed_batch_that_mixes_rows_is_not_resized()
  local nodes = { { "ReduceMax", "x", "a" }, { "Max", "a limit", "b" }, { "Div", "x b", "y" } }
  local model = load_file({ { "x", { 4, 2 } } }, nodes, { limit = sh.tensor(1000.0) }, { { "y", { 4, 2 } } })
  support.assert_fails("x: expected shape [4, 2], got", model, sh.ones(8, 2))
end

function tests.test_state_with_inconsistent_batch_declarations()
  local x = sh.randn(4, 4)
  for _, batches in ipairs {
    { 1, 1, "N" },
    { "batch", "batch", 1 },
    { "batch", 1, "batch" },
    { 1, "batch", "batch" },
  } do
    local directory <close> = temp_directory.create { ["m.onnx"] = encode_accumulator(table.unpack(batches)) }
    local model, state = sh.load(directory:path "m.onnx"), {}
    local signature = Signature.new(model, {}, "test", { x = x })
    lu.assertEquals(
      { signature.notes, signature.warnings },
      { { "the output h_out feeds the input h_in as state" }, {} }
    )
    signature:run_rows(model, { x }, state)
    assert_close(signature:run_rows(model, { x }, state)[1], 2 * x:matmul(WEIGHT))
    local plan = sh.compile(model, { state = { h_in = "h_out" }, max_batch = 4 })
    plan(x)
    assert_close(plan(x), 2 * x:matmul(WEIGHT))
  end
end

function tests.test_pair_by_shape_and_unused_array_are_warned_of()
  local nodes = { { "Add", "obs command", "mean" }, { "Neg", "mean", "action" } }
  local shape = { 1, 3 }
  local model = load_file(
    { { "obs", shape }, { "command", shape } },
    nodes,
    {},
    { { "mean", shape }, { "action", shape } }
  )
  local log = { obs = sh.ones(5, 3), commands = sh.ones(5, 3), episode = sh.zeros(5):long() }
  local signature = Signature.new(model, {}, "test", log)
  lu.assertEquals(signature.notes, { "the output action feeds the input command as state" })
  lu.assertStrContains(signature.warnings[1], "only because the output action has its shape")
  lu.assertEquals({ table.unpack(signature.warnings, 2) }, { "no input has the name of the data's commands" })
  support.assert_fails("no array for the input command", Signature.new, model, { state = false }, "test", log)
end

function tests.test_input_without_batch_is_setting_unless_log_varies()
  local inputs, outputs =
    { { "x", { "batch", "length" } }, { "gain", {} } }, { { "y", { "batch", "length" } }, { "z", {} } }
  local model = load_file(inputs, { { "Mul", "x gain", "y" }, { "Neg", "gain", "z" } }, {}, outputs)
  local x = sh.randn(3, 5)
  for _, gain in ipairs { sh.tensor { 2, 2, 2 }, sh.tensor { 1, 2, 3 } } do
    local signature = Signature.new(model, {}, "test", { x = x, gain = gain })
    lu.assertEquals({ signature.inputs[1].row_shape, signature.inputs[1].open_dims }, { { 5 }, { true } })
    lu.assertEquals(signature.inputs[2].is_setting, gain[1]:item() == 2 or nil)
    local y, z = table.unpack(signature:run_rows(model, { x, gain }))
    assert_close(y, x * gain:unsqueeze(2))
    assert_close(z, -gain)
  end
  support.assert_fails("the input 'x' has the shape [batch, length]", sh.compile, model)
end

function tests.test_plan_refuses_setting_whose_branch_rejects_the_shapes()
  local then_branch = onnx_files.make_graph({}, { { "MatMul", "x w", "t" } }, {}, "t")
  local else_branch = onnx_files.make_graph({}, { { "MatMul", "x narrow", "e" } }, {}, "e")
  local nodes = {
    { "Equal", "rate high", "c" },
    { "If", "c", "y", then_branch = then_branch, else_branch = else_branch },
  }
  local constants = { high = integers(16000), w = WEIGHT, narrow = sh.ones(2, 3) }
  local inputs = { { "x", { "batch", "length" } }, { "rate", {}, "int64" } }
  local model, x = load_file(inputs, nodes, constants, { { "y", { "batch", 3 } } }), sh.randn(3, 4)
  local plan = sh.compile(model, { example = { x, integers(16000) } })
  assert_close(plan(x, integers(16000)), x:matmul(WEIGHT))
  support.assert_fails("a branch that the plan was not compiled for", plan, x, integers(8000))
  lu.assertTrue(plan:latency { seconds = 0 } >= 0) -- its inputs are zeros, which select the other branch
end

local function create_lstm_policy()
  return create_model({ lstm = nn.LSTM(3, 4) }, function(self, x, h, c)
    local y, state = self.lstm(x:unsqueeze(1), { h, c })
    return y:squeeze(1), state[1], state[2]
  end)
end

function tests.test_lua_state_in_second_dimension()
  local model, x = create_lstm_policy(), sh.randn(2, 5, 3)
  for _, batch_dims in ipairs { { h_in = 2, c_in = 2 }, {} } do
    local signature, state =
      Signature.new(model, {
        example = { sh.zeros(1, 3), sh.zeros(1, 1, 4), sh.zeros(1, 1, 4) },
        input_names = { "x", "h_in", "c_in" },
        output_names = { "y", "h_out", "c_out" },
        batch_dims = batch_dims,
      }, "test", { x }), {}
    lu.assertEquals(signature.is_vectorized, batch_dims.h_in ~= nil)
    signature:run_rows(model, { x[1] }, state)
    assert_close(signature:run_rows(model, { x[2] }, state)[1], model.lstm(x)[2])
  end
end

function tests.test_lua_model_has_open_dims_that_it_accepts()
  local model = create_model({ layer = nn.Linear(4, 2) }, function(self, x)
    return self.layer(x):mean(2)
  end)
  lu.assertEquals(Signature.new(model, {}, "test", { sh.ones(5, 3, 4) }).inputs[1].open_dims, { true })
end

function tests.test_flags_describe_ports_of_checkpoint()
  local directory <close>, model = temp_directory.create(), create_lstm_policy()
  sh.save(
    sh.trace(model, {
      example = { sh.zeros(1, 3), sh.zeros(1, 1, 4), sh.zeros(1, 1, 4) },
      batch_dims = { input2 = 2, input3 = 2 },
    }),
    directory:path "m.shears"
  )
  local flags = " --input-names x,h_in,c_in --output-names y,h_out,c_out --batch-dims h_in=2,c_in=2"
  local state = " --state h_in=h_out --state c_in=c_out"
  lu.assertEquals(directory:shears("compile m.shears -o m.plan --max-batch 5" .. flags .. state).errors, "")
  local plan, x = sh.load(directory:path "m.plan"), sh.randn(2, 5, 3)
  plan(x[1])
  assert_close(plan(x[2]), model.lstm(x)[2])

  lu.assertEquals(directory:shears("convert m.shears m.onnx" .. flags).errors, "")
  lu.assertEquals(sh.load(directory:path "m.onnx").onnx_interface.inputs[2].shape, { 1, "batch", 4 })
  lu.assertStrContains(directory:shears("convert m.onnx m.plan").errors, "add" .. state)
  lu.assertStrContains(directory:shears("convert m.onnx m.npz" .. flags).errors, "--input-names is for .onnx")
end

function tests.test_state_in_field_or_upvalue_is_rejected()
  local directory <close>, example, total, count = temp_directory.create(), sh.zeros(1, 4), sh.zeros(1, 4), 0
  local model = create_model({ cell = nn.GRUCell(4, 4) }, function(self, x)
    self.h = self.cell(x, self.h)
    return self.h
  end)
  local function accumulate(x)
    total = total + x
    return total
  end
  local function add_count(x)
    count = count + 1
    return x + count
  end
  for _, stateful in ipairs { model, accumulate, add_count } do
    support.assert_fails("changes from call to call", sh.compile, stateful, { example = example })
    support.assert_fails("changes from call to call", sh.trace, stateful, { example = example })
    support.assert_fails(
      "changes from call to call",
      sh.save,
      stateful,
      directory:path "m.onnx",
      { example = example }
    )
  end
  lu.assertNil(model.h)
end

function tests.test_cached_and_write_only_fields_compile()
  local model = create_model({}, function(self, x)
    self.offsets = self.offsets or sh.arange(2) * 10
    self.last_input = x
    return x + self.offsets
  end)
  lu.assertEquals(sh.compile(model, { example = sh.zeros(1, 2) })(sh.ones(1, 2)):tolist(), { { 1, 11 } })
end

function tests.test_one_step_from_constant_state_is_warned_of()
  local lstm = nn.LSTM(3, 4)
  local function compile_steps(step_count)
    return capture_warnings(function()
      sh.compile(lstm, { example = sh.zeros(step_count, 1, 3), batch_dims = 2 })
    end)
  end
  lu.assertStrContains(compile_steps(1), "the LSTM runs one step from a constant state, so it has no memory")
  lu.assertEquals(compile_steps(2), "")
end

function tests.test_size_from_shape_tensor_keeps_batch_dynamic()
  local directory <close> = temp_directory.create()
  local nodes = {
    { "Shape", "x", "shape" },
    { "Gather", "shape one", "width" },
    { "Cast", "width", "scale", to = 1 },
    { "Div", "x scale", "a" },
    { "MatMul", "a w", "y" },
  }
  local model = load_file(
    { { "x", { "batch", 4 } } },
    nodes,
    { one = integers(1), w = WEIGHT },
    { { "y", { "batch", 3 } } }
  )
  local x = sh.randn(32, 4)
  sh.quant.calibrate(sh.quant.prepare(model), x)
  sh.quant.convert(model)
  assert_close(sh.compile(model, { max_batch = 32 })(x), (x / 4):matmul(WEIGHT), 0.1)
  sh.save(model, directory:path "m.onnx")
  assert_close(sh.load(directory:path "m.onnx")(x), (x / 4):matmul(WEIGHT), 0.1)
end

return tests
