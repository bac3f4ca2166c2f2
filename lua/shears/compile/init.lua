-- `sh.compile`: from a model to a plan.
local Lowering = require "shears.compile.lowering"
local Signature = require "shears.graph.signature"
local arguments = require "shears.base.arguments"
local assemble = require "shears.compile.assemble"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local example = require "shears.graph.signature.example"
local hidden_state = require "shears.graph.signature.hidden_state"
local integer_checks = require "shears.compile.integer_checks"
local maps = require "shears.base.maps"
local plan = require "shears.compile.plan"
local precision = require "shears.compile.precision"
local replay = require "shears.compile.replay"
local row_dependence = require "shears.graph.signature.row_dependence"
local run_passes = require "shears.compile.passes"
local view = require "shears.compile.view"

local OPTIONS = {
  { "max_batch", "size?" },
  { "precision", "any?" },
  { "dump", "function?" },
  table.unpack(Signature.OPTIONS),
}
local MAX_BATCH = 1 << 20

---@param ports shears.Port[]
local function check_tensors(ports)
  for _, port in ipairs(ports) do
    if port.tensor:numel() == 0 or port.dtype:find "float16" then
      errors.raise_expected(
        "compile: " .. port.name,
        "a tensor that is not empty, and not of 16-bit floats",
        port.tensor
      )
    end
  end
end

---@param signature shears.Signature
local function check_example(signature)
  example.map_leaves(signature.arguments, function(leaf)
    if
      not (
        core.is_tensor(leaf)
        or type(leaf) == "number"
        or type(leaf) == "string"
        or type(leaf) == "boolean"
      )
    then
      errors.raise_expected("compile: example", "tensors, plain values, or tables of them", leaf)
    end
  end)
  if not signature.inputs[1] then
    errors.fail "compile: expected at least one input, got none"
  end
  check_tensors(signature.inputs)
  local tensors, first_name, first_count = example.collect_tensors(signature.arguments), nil, nil
  for index, input in ipairs(signature.inputs) do
    local dim = input.batch_dim or input.is_default and signature.batch_size and 1
    local row_count = dim and tensors[index].shape[dim]
    if row_count and first_count and row_count ~= first_count then
      local message = "compile: the example has %d rows in %s but %d in %s; set `batch_dims` for each input"
      errors.fail(message, first_count, first_name, row_count, input.name)
    elseif row_count then
      first_name, first_count = first_name or input.name, row_count
    end
  end
end

---A plan runs each row of a batch independently. Raises if the model does not.
---@param signature shears.Signature
---@param model shears.Module|function
---@param max_batch integer
local function check_batch(signature, model, max_batch)
  local reason, rejects_batch = row_dependence.find(signature, model, max_batch)
  if reason and not (rejects_batch and signature.interface) then -- such a file defines only the result of one row
    errors.fail(
      "compile: %s; use max_batch = 1, or batch_dims = false to compile the whole example as one row",
      reason
    )
  end
  for _, input in ipairs(signature.inputs) do
    local output = signature.outputs[input.source]
    if output and (input.batch_dim ~= output.batch_dim or not input.batch_dim) then
      errors.fail("compile: state: %s and %s must have the same batch dimension", input.name, output.name)
    end
  end
end

---Allocates a buffer for each input, and binds a copy of the example tensor to it.
---@param lowering shears.compile.Lowering
---@param signature shears.Signature
---@return shears.Tensor[] tensors
---@return shears.compile.View[] views
local function bind_inputs(lowering, signature)
  local tensors, views = {}, {}
  for index, input in ipairs(signature.inputs) do
    tensors[index], views[index] = input.tensor:clone(), view.allocate(input.tensor.shape)
    views[index].buffer.is_shared = (signature.options.state or {})[input.name] ~= nil
    lowering:bind(tensors[index], views[index])
  end
  return tensors, views
end

---Creates the plan's ports, and emits the final copies that update the state.
---@param lowering shears.compile.Lowering
---@param signature shears.Signature
---@param input_views shears.compile.View[]
---@return shears.compile.Port[]
local function bind_ports(lowering, signature, input_views)
  local program, ports, is_state, output_views = lowering.program, {}, {}, {}
  for index, input in ipairs(signature.inputs) do
    ports[index] =
      maps.merge({ role = input.source and "state" or "input", view = input_views[index] }, input)
    is_state[input_views[index].buffer] = input.source
  end
  for index, output in ipairs(signature.outputs) do
    local source = lowering:read(output.tensor)
    local inexact = source.buffer.values and integer_checks.find_inexact(output.tensor)
    if inexact then
      errors.fail(
        "compile: %s: plans store integers as float32, which cannot represent %d",
        output.name,
        inexact
      )
    end
    if source.buffer.values or is_state[source.buffer] or not view.is_dense(source) then
      source = program:copy(view.allocate(source.shape), source)
    end
    output_views[index] = source
    if not output.is_state then
      ports[#ports + 1] = maps.merge({ role = "output", view = source }, output)
    end
  end
  for index, input in ipairs(signature.inputs) do
    if input.source then
      program:copy(input_views[index], output_views[input.source])
    end
  end
  return ports
end

---@class shears.CompileOptions
---@field example shears.Example? fixes every size but the batch; required, unless an ONNX file declares the shapes
---@field max_batch integer? the maximum batch size; the example's by default
---@field input_names string[]? one per tensor; the ONNX file's, or "input1", "input2" and so on by default
---@field output_names string[]? the same, with "output1"
---@field batch_dims shears.BatchDims? the ONNX file's, or 1 by default; none if all the inputs are vectors
---@field state (table<string, string>|false)? maps an input's name to the output that feeds it in the next run
---@field precision shears.Precision? of the layers with weights; the model's own by default
---@field dump fun(pass: string, listing: string)? receives the instructions after lowering and after each pass

---Traces `model` in eval mode, and compiles it to a plan. The model is left unchanged.
---@param model shears.Module|function
---@param options shears.CompileOptions?
---@return shears.Plan
local function compile(model, options)
  arguments.check("compile: model", model, "module|function")
  local scope <close> = evaluation.enter(model)
  local settings = arguments.parse_options("compile", options, OPTIONS)
  precision.check(settings.precision, "compile")
  if arguments.is_module(model) and model.onnx_interface then -- it computes 16-bit floats in float32
    settings.example = example.map_leaves(settings.example, function(leaf)
      return core.is_tensor(leaf) and leaf.dtype:find "float16" and leaf:float() or leaf
    end)
  end
  local signature = Signature.from_inputs(model, settings, "compile")
  check_example(signature)
  local max_batch = settings.max_batch or signature.batch_size or 1
  if max_batch > MAX_BATCH then
    errors.raise_expected("compile: max_batch", ("at most %d"):format(MAX_BATCH), max_batch)
  elseif max_batch > 1 and not signature.batch_size then
    errors.fail("compile: max_batch is %d, but no input has a batch dimension", max_batch)
  end

  local recorder = hidden_state.record_stateless(
    signature,
    model,
    signature:get_example(),
    { inline = true, outer_scope = scope }
  )
  local lowering = Lowering.new()
  local inputs, input_views = bind_inputs(lowering, signature)
  signature:set_outputs(replay(recorder, inputs, lowering))
  check_tensors(signature.outputs)
  if max_batch > 1 then
    check_batch(signature, model, max_batch)
  end
  hidden_state.warn_if_constant(signature, recorder)
  local program = lowering.program
  program.ports = bind_ports(lowering, signature, input_views)
  run_passes(program, settings)
  return plan.from_bytes(assemble(program, max_batch), "compile")
end

return compile
