-- A model's signature: the name, type, shape and batch dimension of each input and output, and its state pairs. It
-- comes from the declarations of the model's file, then from the options, and a sample run verifies it.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local binding = require "shears.graph.signature.binding"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local example = require "shears.graph.signature.example"
local hidden_state = require "shears.graph.signature.hidden_state"
local ports = require "shears.graph.signature.ports"
local row_dependence = require "shears.graph.signature.row_dependence"
local rows = require "shears.graph.signature.rows"
local tracer = require "shears.tensor.tracer"

---@class shears.Signature
---@field error_prefix string
---@field options table<string, any> with those of `Signature.OPTIONS`
---@field interface shears.onnx.Interface? the declarations of the model's file
---@field arguments any[] of `forward`, with all the rows of the example
---@field batch_size integer? the example's, if an input has a batch dimension
---@field inputs shears.Port[]
---@field outputs shears.Port[]
---@field is_recurrent boolean
---@field is_vectorized boolean whether a call on a batch gives each row's own result
---@field notes string[] what was guessed
---@field warnings string[]
local Signature = {}
Signature.__index = Signature

---The options that describe a model's inputs and outputs, as `sh.compile` takes them.
Signature.OPTIONS = {
  { "example", "tensor|array?" },
  { "input_names", "array?" },
  { "output_names", "array?" },
  { "batch_dims", "position|boolean|table?" },
  { "state", "table|boolean?" },
}

local SAMPLE_ROW_COUNT = 3

Signature.run_rows = rows.run

---Whether a model's file gives the shapes of all its inputs.
---@param model shears.Module
---@return boolean
function Signature.is_declared(model)
  local interface = ports.get_interface(model)
  for _, declaration in ipairs(interface and interface.inputs or {}) do
    if not ports.get_declared_shape(declaration) then
      return false
    end
  end
  return interface ~= nil or model.default_ports ~= nil and model.default_ports:create_example() ~= nil
end

---Describes the inputs, without running the model. A caller that runs it passes the results to `set_outputs`.
---@param model shears.Module|function
---@param options table<string, any> type-checked already
---@param error_prefix string
---@param log table<integer|string, shears.Tensor>? one part of a log: tensors by position or by name
---@return shears.Signature
function Signature.from_inputs(model, options, error_prefix, log)
  local _ <close> = tracer.pause()
  if arguments.is_module(model) and model.default_ports then
    options = model.default_ports:complete_options(model, options, log)
  end
  local interface, args = ports.get_interface(model), example.to_arguments(options.example)
  local self =
    setmetatable({ error_prefix = error_prefix, options = options, interface = interface }, Signature)
  self.notes, self.warnings, self.is_recurrent = {}, {}, false
  if options.state == true then
    errors.raise_expected(error_prefix .. ": state", "a table from inputs to outputs, or false", true)
  elseif not (args or interface or log and (log[1] or options.input_names)) then
    local expected = log and "an example of the model's inputs, or data as an array of tensors"
    errors.raise_expected(error_prefix .. ": example", expected or "a tensor or an array", nil)
  elseif args and interface then
    interface:check_inputs(table.unpack(args))
  end
  local tensors, declarations = example.collect_tensors(args), {}
  for index, declaration in ipairs(interface and interface.inputs or {}) do -- a plain value is not a port
    declarations[#declarations + 1] = (not args or core.is_tensor(args[index])) and declaration or nil
  end
  local count = #(
    args and tensors
    or interface and declarations
    or log and log[1] and log
    or options.input_names
  )
  self.inputs = ports.create(error_prefix, "input", count, options.input_names, declarations, {})
  if log then
    binding.assign_arrays(self, log)
  end
  ports.describe_inputs(self, tensors, log or {})
  self.arguments = args or tensors
  return self
end

---Creates the outputs, with only their names.
---@param count integer
function Signature:name_outputs(count)
  local declarations = self.interface and self.interface.outputs or {}
  self.outputs =
    ports.create(self.error_prefix, "output", count, self.options.output_names, declarations, self.inputs)
  ports.check_batch_names(self)
end

---Describes the outputs, and connects the pairs of the option `state`.
---@param tensors shears.Tensor[] the model's results for one row
function Signature:set_outputs(tensors)
  self:name_outputs(#tensors)
  for index, output in ipairs(self.outputs) do
    ports.describe_output(self, output, tensors[index])
  end
  binding.connect_state(self)
end

---Builds the whole signature of a model, with the state pairs that names and shapes suggest.
---@param model shears.Module
---@param options table<string, any> with those of `Signature.OPTIONS`, type-checked already
---@param error_prefix string
---@param log table<integer|string, shears.Tensor>? one part of a log: tensors by position or by name
---@return shears.Signature
function Signature.new(model, options, error_prefix, log)
  arguments.check(error_prefix .. ": model", model, "module")
  local self = Signature.from_inputs(model, options, error_prefix, log)
  local _ <close> = tracer.pause()
  local _ <close> = evaluation.enter(model)
  binding.mark_settings(self, log) -- the sample run needs their values
  self:set_outputs(example.get_outputs(hidden_state.record_stateless(self, model, self:get_example(), {})))
  binding.guess_state(self, log)
  binding.mark_settings(self, log)
  if log then
    binding.check_coverage(self, log)
  end
  local reason = not self.batch_size and "no input has a batch dimension" or nil
  for _, input in ipairs(self.inputs) do
    reason = reason
      or not (input.batch_dim or input.is_setting) and input.name .. " has no batch dimension"
      or nil
  end
  reason = reason or row_dependence.find(self, model, SAMPLE_ROW_COUNT)
  self.is_vectorized = not reason
  if not self.interface then
    rows.find_open_dims(self, model)
    self.notes[#self.notes + 1] = reason
      and "the model runs one row at a time, which is slow, because " .. reason
  end
  return self
end

---Returns the arguments of `forward` for one tensor per input; by default, for one row of the example.
---@param tensors shears.Tensor[]?
---@return any[]
function Signature:get_example(tensors)
  return example.replace_tensors(self.arguments, tensors or arrays.pluck(self.inputs, "tensor"))
end

---Returns the arguments of `forward` at a batch size at which the nodes of a graph run unmodified: the one that the
---model's file fixes, or else the example's.
---@return any[]
function Signature:get_native_example()
  local tensors, row_count =
    example.collect_tensors(self.arguments), self.interface and self.interface.fixed_batch
  for index, input in ipairs(self.inputs) do
    local dim, tensor = input.declaration and input.declaration.batch_dim, tensors[index]
    if row_count and dim then
      tensors[index] = tensor:index_select(dim, core.ops.arange(0, row_count, 1, "int64") % tensor.shape[dim])
    elseif not input.batch_dim then
      tensors[index] = input.tensor -- a log may have given its value
    end
  end
  return self:get_example(tensors)
end

---The same as `get_native_example`, for a model that may have neither an example nor declarations.
---@param model shears.Module
---@param args shears.Example?
---@param error_prefix string
---@return any[]
function Signature.find_native_example(model, args, error_prefix)
  if not (args or model.onnx_interface or Signature.is_declared(model)) then
    args = example.guess(model)
      or errors.fail("%s: cannot infer the input shape; give an input as `example`", error_prefix)
  end
  return Signature.from_inputs(model, { example = args }, error_prefix):get_native_example()
end

---Returns the batch dimension of each input that has one.
---@param graph shears.Graph recorded on the example
---@return shears.graph.Axis
function Signature:get_batch_axis(graph)
  local axis = {}
  for index, value in ipairs(graph:get_inputs()) do
    local input = self.inputs[index]
    axis[#axis + 1] = input.batch_dim and { input = value, dim = input.batch_dim, name = input.name }
  end
  return axis
end

---@return shears.CompileOptions
function Signature:get_compile_options()
  local options =
    { example = self:get_example(), input_names = {}, output_names = {}, batch_dims = {}, state = {} }
  for role, list in pairs { input_names = self.inputs, output_names = self.outputs } do
    for index, port in ipairs(list) do
      options[role][index], options.batch_dims[port.name] = port.name, port.batch_dim or false
      options.state[port.name] = port.source and self.outputs[port.source].name or options.state[port.name]
    end
  end
  return options
end

---The options for `sh.save` to write `model` as ONNX.
---@param model shears.Module
---@return table
function Signature:get_export_options(model)
  local options = self:get_compile_options()
  options.state = nil
  if model.onnx_interface then -- it keeps its declared shapes
    options.batch_dims = nil
    options.input_names, options.output_names = self.options.input_names, self.options.output_names
    options.example = self.interface and options.example or arrays.pluck(self.inputs, "tensor")
  elseif not self.is_vectorized or self.options.exports_fixed_batch then
    options.batch_dims = false
  end
  return options
end

return Signature
