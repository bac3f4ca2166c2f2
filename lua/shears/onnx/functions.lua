-- The functions that an ONNX file defines. The builder inlines each call, so their weights become ordinary layers.
local arrays = require "shears.base.arrays"
local fail = require("shears.base.errors").fail
local limits = require "shears.onnx.limits"
local maps = require "shears.base.maps"
local operator = require "shears.onnx.operator"
local wire = require "shears.onnx.wire"

---@class shears.onnx.Function
---@field proto table the FunctionProto
---@field node_count integer including those of subgraphs
---@field field_count integer of protobuf fields

---A call that is being inlined.
---@class shears.onnx.Call
---@field name string of the function
---@field attributes table<string, table> AttributeProtos, by name
---@field depth integer

---@class shears.onnx.Functions
---@field definitions table<string, shears.onnx.Function> by full name and overload
---@field call shears.onnx.Call? the innermost one
---@field node_count integer the nodes inlined so far
---@field field_count integer the protobuf fields inlined so far
---@field is_needed_for_export boolean whether a registered operator has its definition among them
local Functions = {}
Functions.__index = Functions

---@param proto table a NodeProto or a FunctionProto
---@param name string?
---@return string
local function get_key(proto, name)
  return ("%s:%s"):format(operator.get_full_name(proto.domain, name or "?"), proto.overload or "")
end

---Decodes the functions of `model`, and adds the opsets that only they import to its `opset_import`.
---@param model table a ModelProto
---@return shears.onnx.Functions
function Functions.new(model)
  local self = { definitions = {}, node_count = 0, field_count = 0, is_needed_for_export = false }
  local is_imported = {}
  local function add_domain(entry)
    local domain = operator.get_full_name(entry.domain, "")
    local is_new = not is_imported[domain]
    is_imported[domain] = true
    return is_new
  end
  arrays.map(model.opset_import, add_domain)
  for _, bytes in ipairs(model.functions) do
    local proto, counts = wire.decode(bytes, "Function")
    self.definitions[get_key(proto, proto.name)] =
      { proto = proto, node_count = counts.nodes, field_count = counts.fields }
    for _, entry in ipairs(proto.opset_import) do
      if add_domain(entry) then
        table.insert(model.opset_import, entry)
      end
    end
  end
  return setmetatable(self, Functions)
end

---Returns the function to inline for `node`. A registered or standard operator takes precedence.
---@param node table a NodeProto
---@return shears.onnx.Function?
function Functions:find_definition(node)
  local definition = self.definitions[get_key(node, node.op_type)]
  local full_name = operator.get_full_name(node.domain, node.op_type or "?")
  if definition and operator.is_registered(full_name) then
    self.is_needed_for_export = true
    return nil
  end
  return not (full_name == node.op_type and operator.is_known(full_name)) and definition or nil
end

---Replaces each reference to an attribute of the current call by its value, and drops it if there is none.
---@param list table[] AttributeProtos
---@return table[]
function Functions:resolve_attributes(list)
  local resolved = {}
  for _, attribute in ipairs(list) do
    local reference = attribute.ref_attr_name or ""
    if reference == "" or not self.call then
      table.insert(resolved, attribute)
    elseif self.call.attributes[reference] then
      table.insert(resolved, maps.union { self.call.attributes[reference], { name = attribute.name } })
    end
  end
  return resolved
end

---Calls `body` with the attributes of `node` bound to those of the function, within the limits on inlining.
---@generic T
---@param definition shears.onnx.Function
---@param node table a NodeProto
---@param body fun(): T
---@return T
function Functions:enter_call(definition, node, body)
  local proto, caller = definition.proto, self.call
  local call = { name = proto.name or "?", attributes = {}, depth = caller and caller.depth + 1 or 1 }
  self.node_count = self.node_count + definition.node_count
  self.field_count = self.field_count + definition.field_count
  if call.depth > limits.MAX_CALL_DEPTH then
    fail("the function %q exceeds the limit of %d nested calls", call.name, limits.MAX_CALL_DEPTH)
  elseif self.node_count > limits.MAX_NODES or self.field_count > limits.MAX_FIELDS then
    local message = "the inlined functions exceed the limit of %d nodes or %d protobuf fields"
    fail(message, limits.MAX_NODES, limits.MAX_FIELDS)
  elseif #node.input > #proto.input or #node.output > #proto.output then
    local message = "the function %q has %d inputs and %d outputs, and is called with %d and %d"
    fail(message, call.name, #proto.input, #proto.output, #node.input, #node.output)
  end
  for _, list in ipairs { proto.attribute_proto, self:resolve_attributes(node.attribute) } do
    for _, attribute in ipairs(list) do
      if attribute.g then
        fail("the function %q takes a graph as an attribute, which is not supported", call.name)
      end
      call.attributes[attribute.name or ""] = attribute
      self.field_count = self.field_count + #attribute.ints + #attribute.floats + #attribute.strings
    end
  end
  self.call = call
  local result = body()
  self.call = caller
  return result
end

return Functions
