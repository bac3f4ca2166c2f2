-- Exports any model by tracing it down to operators.
local Emitter = require "shears.onnx.export.emitter"
local Translation = require "shears.onnx.export.translation"
local dynamic_shapes = require "shears.graph.dynamic_shapes"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local example = require "shears.graph.signature.example"
local hidden_state = require "shears.graph.signature.hidden_state"
local record_isolated = require "shears.graph.record_isolated"
local simplify = require "shears.graph.simplify"
local symbols = require "shears.graph.symbols"

local DEFAULT_OPSET = 17
local MIN_OPSET = 13 -- the first with per-channel quantization

---Returns the declaration of `port` in the file, from `operand`. A declared dtype and size names take precedence.
---@param port shears.Port
---@param operand shears.onnx.Operand
---@return shears.onnx.Port
local function declare_port(port, operand)
  local declared, shape = port.declaration or {}, {}
  for dim, size in ipairs(operand.sizes) do
    local declared_size = (declared.shape or {})[dim]
    shape[dim] = type(size) == "number" and size
      or type(declared_size) == "string" and declared_size
      or (size.scale == 1 and size.offset == 0) and "batch"
      or "?"
  end
  return {
    name = port.name,
    dtype = declared.dtype or operand.dtype,
    shape = shape,
    doc_string = declared.doc_string,
  }
end

---Returns the sizes of each value as affine functions of the batch size, or an empty table if one is not
---affine.
---@param graph shears.Graph
---@param larger shears.Graph the same model traced at a larger batch size
---@param member {input: shears.graph.Value, dim: integer}
---@return table<shears.graph.Value, (integer|shears.graph.Size)[]>
local function infer_sizes(graph, larger, member)
  local values, larger_values, sizes, batch_delta = graph:get_inputs(), larger:get_inputs(), {}, nil
  local batch = member.input.shape[member.dim]
  for index, value in ipairs(values) do
    batch_delta = value == member.input and larger_values[index].shape[member.dim] - batch or batch_delta
  end
  for position, node in ipairs(graph.nodes) do
    symbols.collect_values(node.results, values)
    symbols.collect_values(larger.nodes[position].results, larger_values)
  end
  for index, value in ipairs(values) do
    sizes[value] = {}
    for dim, size in ipairs(value.shape) do
      local delta = (larger_values[index].shape[dim] or size) - size
      local slope = delta // batch_delta
      if delta % batch_delta ~= 0 or #larger_values[index].shape ~= #value.shape then
        return {}
      end
      sizes[value][dim] = delta == 0 and size or symbols.Size(slope, size - slope * batch, { member })
    end
  end
  return sizes
end

---Makes the batch size of `graph` symbolic. A failure is an error if `batch_dims` is set, and else a warning.
---@param signature shears.Signature
---@param graph shears.Graph
---@param axis shears.graph.Axis
---@param retrace shears.graph.Retrace
---@return table<shears.graph.Value, (integer|shears.graph.Size)[]> sizes
local function generalize_batch(signature, graph, axis, retrace)
  local edits = dynamic_shapes.create_edits()
  local outcome = dynamic_shapes.generalize_axis(graph, signature.arguments, axis, retrace, edits)
  for _, limit in ipairs(graph.limits) do -- a file cannot exclude a size
    outcome = limit.excluded and limit.reason or outcome
  end
  local sizes = type(outcome) ~= "string" and infer_sizes(graph, outcome, axis[1]) or {}
  if next(sizes) then
    edits:apply()
    return sizes
  end
  local report = signature.options.batch_dims and errors.fail or errors.warn
  local reason = type(outcome) == "string" and outcome or "a shape is not an affine function of it"
  report(
    "%s: the batch cannot be dynamic: %s; set `batch_dims` to its dimension, or false",
    signature.error_prefix,
    reason
  )
  return {}
end

---@param model any
---@param signature shears.Signature
---@return shears.onnx.Writer
---@return shears.onnx.Port[] inputs
---@return shears.onnx.Port[] outputs
return function(model, signature)
  local declared, batch_dims = signature.interface, signature.options.batch_dims
  local keeps_shapes = batch_dims == nil and declared and declared.fixed_batch
    or signature.options.exports_fixed_batch
  local trace_options = { inline = true, has_dynamic_batch = not keeps_shapes and batch_dims ~= false }
  local args = keeps_shapes and signature:get_native_example() or signature.arguments
  local recorder = hidden_state.record_stateless(signature, model, args, trace_options)
  local graph, results = simplify(recorder.graph), example.collect_results(recorder.graph.results)
  signature:name_outputs(#results)

  local axis = keeps_shapes and {} or signature:get_batch_axis(graph)
  local function retrace(resized_args)
    return simplify(record_isolated(model, resized_args, trace_options, evaluation.select_eval_mode).graph)
  end
  local sizes = axis[1] and generalize_batch(signature, graph, axis, retrace) or {}

  local emitter = Emitter.new(declared and math.max(declared.opset, MIN_OPSET) or DEFAULT_OPSET)
  local translation = Translation.new(emitter, recorder, sizes)
  emitter.batch = axis[1] --[[@as any]] -- `get_batch_axis` sets its name
  local inputs, outputs = {}, {}
  for _, port in ipairs(signature.outputs) do
    emitter:reserve_name(port.name)
  end
  for index, value in ipairs(graph:get_inputs()) do
    local operand = translation:get_operand(value)
    local port = declare_port(signature.inputs[index], operand)
    inputs[index] = port
    operand.name, operand.is_local =
      emitter:cast(emitter:reserve_name(port.name), port.dtype, operand.dtype), true
  end
  translation:run(signature.error_prefix)

  local names = {}
  for index, result in ipairs(results) do
    local operand = translation:read(result)
    outputs[index] = declare_port(signature.outputs[index], operand)
    names[index] = emitter:as(operand, outputs[index].dtype)
  end
  emitter:drop_unused(names)
  emitter:bind_outputs(names, outputs)
  return emitter, inputs, outputs
end
