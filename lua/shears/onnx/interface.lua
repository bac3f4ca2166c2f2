-- The declared inputs and outputs of an ONNX file, and the header fields that export preserves.
local arrays = require "shears.base.arrays"
local class = require "shears.base.class"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local tensors = require "shears.onnx.tensors"

---An input or an output of an ONNX file.
---@class shears.onnx.Port
---@field name string
---@field dtype string? as the file declares it
---@field shape (integer|string)[]? a dynamic size is its name, or "?"
---@field batch_dim integer? the dimension that holds the batch
---@field doc_string string?

---The declared inputs, outputs and metadata of an ONNX file. An imported module has it as `onnx_interface`.
---@class shears.onnx.Interface: shears.Object
---@field inputs shears.onnx.Port[] in the order of the arguments
---@field outputs shears.onnx.Port[] in the order of the results
---@field opset integer
---@field metadata table<string, string>
---@field fixed_batch integer? the batch size, if the file fixes it
---@field runs_single_sample boolean? Internal: a `fixed_batch` above 1 needs no padding
---@field header table Internal: the other fields of the ModelProto
---@field graph_header table Internal: the other fields of the GraphProto
---@overload fun(model: table, opset: integer): shears.onnx.Interface
local Interface = class.Object:extend "onnx.Interface"

---@param model table a ModelProto
---@param opset integer
function Interface:init(model, opset)
  self.inputs, self.outputs, self.opset, self.metadata = {}, {}, opset, {}
  self.header = maps.merge({}, model)
  self.header.graph = nil
  for _, entry in ipairs(model.metadata_props) do
    self.metadata[entry.key or ""] = entry.value or ""
  end
  local graph = model.graph
  self.graph_header =
    { name = graph.name, doc_string = graph.doc_string, metadata_props = graph.metadata_props }
end

---Internal: converts a ValueInfoProto to a port.
---@param info table
---@return shears.onnx.Port
function Interface.parse_port(info)
  local port = { name = info.name or "", doc_string = info.doc_string }
  local declared = info.type and info.type.tensor_type
  local dims = declared and declared.shape and declared.shape.dim or {}
  if info.type and not declared then
    errors.fail "expected a tensor, got a sequence, a map or an optional value"
  elseif #dims > common.MAX_RANK then
    errors.fail("the limit on dimensions is %d, got %d", common.MAX_RANK, #dims)
  elseif declared then
    port.dtype, port.shape = tensors.get_dtype(declared.elem_type), declared.shape and {}
    for index, dim in ipairs(dims) do
      port.shape[index] = (dim.dim_value or -1) >= 0 and dim.dim_value
        or (dim.dim_param or "") ~= "" and dim.dim_param
        or "?"
    end
  end
  return port
end

---@param port shears.onnx.Port
---@param value any
---@return shears.Tensor
local function check_input(port, value)
  if (type(value) == "number" or type(value) == "boolean") and port.dtype then
    local sizes = arrays.map(port.shape or {}, function(size)
      return type(size) == "string" and 1 or size
    end)
    value = core.ops.full(sizes, value, port.dtype)
  elseif not core.is_tensor(value) then
    errors.raise_expected(port.name, "a tensor", value)
  end
  local shape = value.shape
  local matches = not port.shape or #port.shape == #shape
  for dim, size in ipairs(port.shape or {}) do
    matches = matches and (type(size) == "string" or size == 0 or dim == port.batch_dim or size == shape[dim])
  end
  if not matches then
    local expected = ("shape [%s]%s"):format(
      table.concat(port.shape, ", "),
      port.batch_dim and ", at any batch" or ""
    )
    errors.raise_expected(port.name, expected, value)
  end
  return common.cast(value, port.dtype or value.dtype)
end

---Internal: checks the arguments of a call, and converts them to the declared types.
---@param ... any
---@return shears.Tensor[]
function Interface:check_inputs(...)
  local args, inputs, names = table.pack(...), {}, arrays.pluck(self.inputs, "name")
  if args.n ~= #names then
    errors.fail("expected the model's %d inputs (%s), got %d", #names, table.concat(names, ", "), args.n)
  end
  for index, port in ipairs(self.inputs) do
    inputs[index] = check_input(port, args[index])
  end
  return inputs
end

return Interface
