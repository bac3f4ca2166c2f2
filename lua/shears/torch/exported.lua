-- Imports the graph of `torch.export`, as in `torch/_export/serde/schema.py`, by translating it to TorchScript.
local Builder = require "shears.torch.builder"
local Program = require "shears.torch.program"
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"
local limits = require "shears.torch.limits"
local operators = require "shears.torch.operators"
local source = require "shears.torch.source"

local format_literal, format_list = source.format_literal, source.format_list

local exported = {}

---Element types by the schema's ScalarType. TorchScript's code for each is one less, except for bfloat16.
exported.DTYPES = { "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64" }
exported.DTYPES[12], exported.DTYPES[13] = "bool", "bfloat16"

local KEYWORD_ARGUMENT = 2
local SPECIAL_FLOATS = { Infinity = math.huge, ["-Infinity"] = -math.huge, NaN = 0 / 0 }
local INPUT_DTYPES = { float16 = "float32", bfloat16 = "float32", float64 = "float32", int16 = "int32" }

---Returns the alternative of a union that is set. Older files write `{"$type": name, "$value": value}`.
---@param union any
---@return string name
---@return any value
local function unpack_union(union)
  if type(union) ~= "table" or type(next(union)) ~= "string" then
    errors.raise_expected("the graph is damaged", "an object with one field", union)
  elseif union["$type"] then
    return union["$type"], union["$value"]
  end
  local name, value = next(union)
  return tostring(name), value
end

---Returns a size; for a symbolic one, its value in the example.
---@param size any a SymInt
---@return integer?
function exported.get_size(size)
  local kind, value = unpack_union(size)
  return kind == "as_int" and value or value.hint and select(2, unpack_union(value.hint))
end

---@class shears.torch.Translation
---@field lines string[]
---@field variables table<string, string> by the graph's name
---@field variable_count integer
---@field indent string
local Translation = {}
Translation.__index = Translation

---@param format string
---@param ... any
function Translation:add_line(format, ...)
  self.lines[#self.lines + 1] = self.indent .. format:format(...)
end

---@param name string?
---@return string variable
function Translation:define(name)
  self.variable_count = self.variable_count + 1
  self.variables[name or false] = "v" .. self.variable_count
  return self.variables[name or false]
end

---@param argument any
---@param get_variable fun(self: shears.torch.Translation, name: string): string
---@param depth integer?
---@return string
function Translation:format_argument(argument, get_variable, depth)
  local kind, value = unpack_union(argument)
  local function format_item(item_kind, item)
    return self:format_argument({ [item_kind] = item }, get_variable, (depth or 0) + 1)
  end
  limits.check("the nesting of an argument", depth or 0, limits.MAX_DEPTH)
  if kind == "as_none" or kind == "as_layout" or kind == "as_memory_format" then
    return get_variable == self.define and self:define() or "None"
  elseif kind == "as_name" or kind == "as_tensor" then
    return get_variable(self, type(value) == "table" and value.name or value)
  elseif kind == "as_device" then
    return '"cpu"'
  elseif kind == "as_scalar_type" then
    return format_literal(value == 13 and 15 or value - 1)
  elseif kind == "as_float" then
    return format_literal(SPECIAL_FLOATS[value] or value + 0.0)
  elseif kind == "as_int" or kind == "as_bool" or kind == "as_string" then
    return format_literal(value)
  elseif kind:find "s$" then
    return format_list(arrays.map(value, function(item)
      return format_item(kind:sub(1, -2), item)
    end))
  elseif kind:find "^as_sym_" or kind == "as_optional_tensor" then
    return format_item(unpack_union(value))
  end
  return ("ops.argument.%s()"):format(kind:gsub("[^%w_]", "_")) -- listed as unsupported
end

---@param name string
---@return string
function Translation:get_variable(name)
  return self.variables[name] or errors.fail("the graph is damaged: the value '%s' is undefined", name)
end

---@param argument any
---@return string
function Translation:format_value(argument)
  return self:format_argument(argument, self.get_variable)
end

---Returns the TorchScript name of a node's target, and the operator's own name.
---@param target string
---@return string
---@return string
local function convert_target(target)
  local name = target:match "^torch%.ops%.aten%.([^.]+)"
    or target:match "^_operator%.(.+)"
    or target:match "^math%.(.+)"
    or target:match "^torch%.(sym_.+)"
  local qualified = name and "torch." .. name or "ops." .. target:gsub("^torch%.ops%.", "")
  return (qualified:gsub("[^%w_.]", "_"):gsub("%.%f[^%a_]", "._")), name or ""
end

---@param node table
---@return string
function Translation:format_call(node)
  local callee, name = convert_target(node.target)
  local positions, parts = (operators.find(name) or {}).positions or {}, {}
  local positional_count = 0 -- older files do not say which arguments are positional
  for index, input in ipairs(node.inputs) do
    local is_keyword = positions[input.name] or operators.IGNORED_KEYWORDS[input.name]
    positional_count = is_keyword and positional_count or index
  end
  for index, input in ipairs(node.inputs) do
    local is_keyword = input.kind == KEYWORD_ARGUMENT or not input.kind and index > positional_count
    local keyword = is_keyword and input.name:gsub("[^%a_%d]", "_"):gsub("^%f[^%a_]", "_") .. "=" or ""
    parts[index] = keyword .. self:format_value(input.arg)
  end
  return ("%s(%s)"):format(callee, table.concat(parts, ", "))
end

---@param node table
---@return string[] a variable or a pattern for each of its outputs
function Translation:define_outputs(node)
  return arrays.map(node.outputs, function(output)
    return self:format_argument(output, self.define)
  end)
end

---Translates a subgraph in place, and assigns its outputs to `targets`.
---@param argument any its GraphArgument
---@param inputs string the list of its operands
---@param targets string
function Translation:add_subgraph(argument, inputs, targets)
  local graph, outer = select(2, unpack_union(argument)).graph, self.variables
  self.variables = {}
  self:add_line("%s = %s", format_list(self:define_outputs { outputs = graph.inputs }), inputs)
  self:add_line("%s = %s", targets, format_list(self:add_graph(graph)))
  self.variables = outer
end

---@param node table
function Translation:add_node(node)
  local name, inputs = node.target:match "^torch%.ops%.higher_order%.(.*)", arrays.pluck(node.inputs, "arg")
  if name == "wrap_with_set_grad_enabled" then
    local operands = arrays.map({ table.unpack(inputs, 3) }, function(input)
      return self:format_value(input)
    end)
    self:add_subgraph(inputs[2], format_list(operands), format_list(self:define_outputs(node)))
  elseif name == "cond" then
    local operands, indent, outputs = self:format_value(inputs[4]), self.indent, self:define_outputs(node)
    limits.check("the nesting of graphs", #indent, limits.MAX_DEPTH)
    for index, header in ipairs { ("if bool(%s):"):format(self:format_value(inputs[1])), "else:" } do
      self:add_line("%s", header)
      self.indent = indent .. " "
      self:add_subgraph(
        inputs[index + 1],
        operands,
        outputs[1]:find "^%[" and outputs[1] or format_list(outputs)
      )
      self.indent = indent
    end
  else
    local call, outputs = self:format_call(node), self:define_outputs(node)
    self:add_line("%s = %s", outputs[2] and format_list(outputs) or outputs[1] or self:define(), call)
  end
end

---@param graph table
---@return string[] outputs
function Translation:add_graph(graph)
  limits.check("the nodes of a graph", #graph.nodes + #self.lines, limits.MAX_OPERATOR_CALLS)
  for _, node in ipairs(graph.nodes) do
    self:add_node(node)
  end
  return arrays.map(graph.outputs, function(output)
    return self:format_value(output)
  end)
end

---Returns the class of each module, from the stack that each node records.
---@param graph table
---@return table<string, string> by path
local function collect_type_names(graph)
  local type_names = {}
  for _, node in ipairs(graph.nodes) do
    local stack = node.metadata and node.metadata.nn_module_stack or ""
    local type_name, path = stack:sub(-limits.MAX_PATH_LENGTH):reverse():match "^([^,]*),([^,]*),"
    if path then
      type_names[path:reverse()] = type_name:reverse()
    end
  end
  return type_names
end

---Declares the graph's inputs: the weights as members, and the others as parameters.
---@param translation shears.torch.Translation
---@param graph_module table
---@return string[] parameters
---@return {name: string, shape: integer[]?, dtype: string?}[] inputs
---@return table<string, shears.torch.TensorKind> kinds by the name of the weight
local function add_inputs(translation, graph_module)
  local parameters, inputs, kinds = {}, {}, {}
  for _, spec in ipairs(graph_module.signature.input_specs) do
    local kind, fields = unpack_union(spec)
    local path = fields.parameter_name or fields.buffer_name or fields.tensor_constant_name
    if path then
      kinds[path] = (kind == "parameter" or kind == "buffer" and fields.persistent ~= false) and kind
        or "constant"
      translation.variables[fields.arg.name] = source.format_member(path)
    elseif kind == "user_input" then
      local argument_kind, argument = unpack_union(fields.arg)
      if argument_kind == "as_tensor" or argument_kind:find "^as_sym_" then
        local name = argument.name or select(2, unpack_union(argument))
        local meta = graph_module.graph.tensor_values[name]
        local dtype, shape =
          meta and exported.DTYPES[meta.dtype], meta and arrays.map(meta.sizes, exported.get_size)
        parameters[#parameters + 1] = translation:define(name)
        inputs[#parameters] = { name = name, shape = shape, dtype = INPUT_DTYPES[dtype] or dtype }
      end
    elseif kind ~= "constant_input" then
      Program.reject { ("an input of the kind '%s'"):format(kind) }
    end
  end
  return parameters, inputs, kinds
end

---@param document table the ExportedProgram
---@param tensors {name: string, value: shears.Tensor}[] the weights and the constants
---@return shears.Module
function exported.import(document, tensors)
  local graph_module = document.graph_module
  local translation =
    setmetatable({ lines = {}, variables = {}, variable_count = 0, indent = "" }, Translation)
  local parameters, inputs, kinds = add_inputs(translation, graph_module)
  local outputs, results, writes = translation:add_graph(graph_module.graph), {}, {}
  for index, spec in ipairs(graph_module.signature.output_specs) do
    local kind, fields = unpack_union(spec)
    local path, variable =
      fields.buffer_name or kind == "parameter_mutation" and fields.parameter_name, translation:define()
    translation:add_line("%s = %s", variable, outputs[index])
    writes[#writes + 1] = path and ("%s = %s"):format(source.format_member(path), variable) or nil
    results[#results + 1] = kind == "user_output" and variable or nil
  end
  arrays.extend(translation.lines, writes)
  translation:add_line("return %s", format_list(results))

  local program = Program(source.create_sources(parameters, translation.lines))
  local builder, type_names = Builder.new(program, source.TYPE_NAME), collect_type_names(graph_module.graph)
  for _, leaf in ipairs(tensors) do
    builder:add_state_entry(leaf.name, leaf.value, kinds[leaf.name] or "parameter", type_names)
  end
  return builder:build(inputs)
end

return exported
