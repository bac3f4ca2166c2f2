-- Creates the ports of a signature from a file's declarations, the options and sample tensors.
local arguments = require "shears.base.arguments"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local ops = require("shears.core").ops

local ports = {}

---An input or an output of a model.
---@class shears.Port
---@field name string
---@field dtype string of `tensor`
---@field batch_dim integer?
---@field tensor shears.Tensor an example with one row
---@field row_shape integer[] the shape of `tensor` without the batch dimension
---@field declaration shears.onnx.Port? what the model's file declares
---@field is_default boolean? neither the file nor the option `batch_dims` gives `batch_dim`
---@field open_dims table<integer, boolean> inputs: the dimensions of `row_shape` that may vary between calls
---@field source integer? state inputs: the index of the output that feeds it
---@field array_key (integer|string)? inputs: the key of the array that feeds it
---@field is_setting boolean? inputs: all rows share the value of `tensor`
---@field is_state boolean? outputs: it feeds an input

---The batch dimension of all inputs and outputs, or false for none, or a table from their names to either.
---@alias shears.BatchDims integer|false|table<string, integer|false>

---What an importer knows of a model that accepts other shapes too. The module has it as `default_ports`.
---@class shears.DefaultPorts
---@field inputs {name: string, shape: integer[]?, dtype: string?}[] the required arguments of `forward`
---@field create_example fun(self: any): shears.Tensor[]? zeros, if all the shapes are known
---@field complete_options fun(self: any, model: any, options: table, log: table?): table
--- adds the defaults to the options of a signature, and the buffers that `forward` modifies as state

---@param list {name: string}[]
---@return table<string, integer>
function ports.index_by_name(list)
  local indices = {}
  for index, port in ipairs(list) do
    indices[port.name] = index
  end
  return indices
end

---@param model any
---@return shears.onnx.Interface?
function ports.get_interface(model)
  return arguments.is_module(model) and model.onnx_interface or nil
end

---Returns `model.forward` if an importer created it.
---@param model shears.Module
---@return shears.onnx.ImportedGraph?
function ports.get_imported_graph(model)
  local forward = model.forward --[[@as any]]
  return type(forward) == "table" and forward.run_rows and forward or nil
end

---Creates ports with the names of the option, or else of the file, or else "input1", "input2" and so on.
---@param error_prefix string
---@param role "input"|"output"
---@param count integer
---@param names any[]? the option
---@param declarations shears.onnx.Port[]
---@param others {name: string}[] ports whose names are in use
---@return shears.Port[]
function ports.create(error_prefix, role, count, names, declarations, others)
  local option, list, used_names =
    ("%s: %s_names"):format(error_prefix, role), {}, ports.index_by_name(others)
  if names and #names ~= count then
    errors.fail("%s: expected one name per %s (%d), got %d", option, role, count, #names)
  elseif count == 0 and role == "output" then
    errors.fail("%s: expected the model to return at least one tensor, got none", error_prefix)
  end
  for index = 1, count do
    local declaration = declarations[index]
    local name = names and arguments.check(option, names[index], "string")
      or declaration and declaration.name
      or role .. index
    if (names or not declaration) and (used_names[name] or name == "" or name:find "%z") then
      errors.raise_expected(option, "names that are all different, and plain text", name)
    end
    list[index], used_names[name] = { name = name, declaration = declaration }, index
  end
  return list
end

---Sets `port.batch_dim` from the option `batch_dims`, or else from the file, or else to `default_dim`.
---@param signature shears.Signature
---@param port shears.Port
---@param rank integer
---@param default_dim integer?
local function resolve_batch_dim(signature, port, rank, default_dim)
  local dim, declaration = signature.options.batch_dims, port.declaration
  if type(dim) == "table" then
    dim = dim[port.name]
  end
  if dim then
    local option = signature.error_prefix .. ": batch_dims"
    dim = arguments.check(option, dim, "position")
    if math.abs(dim) > rank then
      errors.fail("%s: %s has %d dimensions, so it has no dimension %d", option, port.name, rank, dim)
    end
    port.batch_dim = dim < 0 and rank + 1 + dim or dim
  elseif dim == nil then
    port.is_default = not (declaration and (declaration.shape or declaration.batch_dim))
    dim = port.is_default and default_dim or declaration and declaration.batch_dim
    port.batch_dim = dim and dim <= rank and dim or nil
  end
end

---Raises if the option `batch_dims` has a name that no port has.
---@param signature shears.Signature
function ports.check_batch_names(signature)
  local batch_dims = signature.options.batch_dims
  if type(batch_dims) ~= "table" then
    return
  end
  local names =
    maps.merge(ports.index_by_name(signature.inputs), ports.index_by_name(signature.outputs or {}))
  for name in pairs(batch_dims) do
    if not names[name] then
      local option = signature.error_prefix .. ": batch_dims"
      errors.raise_unknown(option, "input or output", name, maps.sorted_keys(names))
    end
  end
end

---Sets the example of `port` to the first row of `tensor`, and the fields that follow from it.
---@param port shears.Port
---@param tensor shears.Tensor
function ports.set_tensor(port, tensor)
  local batch_dim = port.batch_dim
  port.tensor = batch_dim and tensor.shape[batch_dim] > 1 and tensor:narrow(batch_dim, 1, 1) or tensor
  port.dtype, port.row_shape, port.open_dims = tensor.dtype, {}, {}
  for dim, size in ipairs(tensor.shape) do
    if dim ~= batch_dim then
      table.insert(port.row_shape, size)
      local declared_shape = port.declaration and port.declaration.shape or {}
      port.open_dims[#port.row_shape] = type(declared_shape[dim]) == "string" or nil
    end
  end
end

---Returns the declared shape of a port at one row, or nil if a size is unknown.
---@param declaration {shape: (integer|string)[]?, batch_dim: integer?}
---@param trailing_shape integer[]? its end supplies the sizes that the file leaves open
---@return integer[]?
function ports.get_declared_shape(declaration, trailing_shape)
  local shape, remaining = {}, { table.unpack(trailing_shape or {}) }
  for dim = #(declaration.shape or {}), 1, -1 do
    local size = declaration.shape[dim]
    local known_size = dim == declaration.batch_dim and 1 or table.remove(remaining)
    shape[dim] = type(size) ~= "string" and size or known_size
    if not shape[dim] then
      return nil
    end
  end
  return declaration.shape and shape
end

---Creates an example for an input that the option `example` does not give.
---@param signature shears.Signature
---@param input shears.Port
---@param array shears.Tensor? the rows that feed it
---@param has_log boolean
---@return shears.Tensor
local function create_example(signature, input, array, has_log)
  local declaration = input.declaration or { name = input.name }
  local dtype = declaration.dtype or array and array.dtype or "float32"
  dtype = dtype:find "float" and "float32" or dtype
  resolve_batch_dim(signature, input, #(declaration.shape or array and array.shape or {}), 1)
  if array and not declaration.shape then
    local row = array:detach():narrow(1, 1, 1):to(dtype)
    return input.batch_dim and row:movedim(1, input.batch_dim) or row[1]
  end
  local batch_dim = input.batch_dim or declaration.batch_dim
  local shape =
    ports.get_declared_shape({ shape = declaration.shape, batch_dim = batch_dim }, array and array.shape)
  if not shape and has_log and not array then
    local message = "%s: the data has no array for the input '%s', whose shape the model does not declare"
    errors.fail(
      message .. " in full; give the array, or an example of the inputs",
      signature.error_prefix,
      input.name
    )
  elseif not shape then
    local declared = declaration.shape and ("the shape [%s]"):format(table.concat(declaration.shape, ", "))
    local message = "%s: the input '%s' has %s, so an example of the inputs is needed"
    errors.fail(message, signature.error_prefix, input.name, declared or "no declared shape")
  end
  return ops.full(shape, 0, dtype)
end

---Returns the size of the default batch dimension. Vectors alone are one row, unless the options or the log imply a
---batch.
---@param tensors shears.Tensor[]
---@param max_batch integer?
---@param array shears.Tensor? the log of the first input
---@return integer?
local function get_default_batch_size(tensors, max_batch, array)
  local length
  for _, tensor in ipairs(tensors) do
    if tensor:dim() > 1 then
      return tensor.shape[1]
    end
    length = length or tensor.shape[1]
  end
  local has_scalar_rows = array and (array:dim() == 1 or array.shape[-1] ~= length)
  return ((max_batch or 1) > 1 or has_scalar_rows) and length or nil
end

---Sets the example and the batch dimension of each input.
---@param signature shears.Signature
---@param tensors shears.Tensor[] of the option `example`; if there is none, it is filled
---@param log table<integer|string, shears.Tensor>
function ports.describe_inputs(signature, tensors, log)
  local first_array = signature.inputs[1] and log[signature.inputs[1].array_key]
  local default_size = get_default_batch_size(tensors, signature.options.max_batch, first_array)
  for index, input in ipairs(signature.inputs) do
    local shape = tensors[index] and tensors[index].shape
    if shape then
      resolve_batch_dim(signature, input, #shape, default_size and shape[1] == default_size and 1 or nil)
    else
      tensors[index] = create_example(signature, input, log[input.array_key], next(log) ~= nil)
    end
    signature.batch_size = signature.batch_size or input.batch_dim and tensors[index].shape[input.batch_dim]
    ports.set_tensor(input, tensors[index]:detach())
  end
end

---Sets the example and the batch dimension of an output.
---@param signature shears.Signature
---@param output shears.Port
---@param tensor shears.Tensor the result for one row
function ports.describe_output(signature, output, tensor)
  local shape, batch_dims = tensor.shape, signature.options.batch_dims
  resolve_batch_dim(signature, output, #shape, signature.batch_size and shape[1] == 1 and 1 or nil)
  if output.batch_dim and shape[output.batch_dim] ~= 1 then
    if batch_dims and (type(batch_dims) ~= "table" or batch_dims[output.name]) then
      local message = "%s: %s has shape %s for one row, with no batch in dimension %d; set `batch_dims`"
      errors.fail(message, signature.error_prefix, output.name, shape, output.batch_dim)
    end
    output.batch_dim, output.is_default = nil, true
  end
  ports.set_tensor(output, tensor)
end

return ports
