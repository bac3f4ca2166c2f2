-- Converts the nodes of an ONNX graph to shears graph nodes, with constant folding.
local Expansion = require "shears.onnx.expansion"
local Graph = require "shears.graph.graph"
local arrays = require "shears.base.arrays"
local attributes = require "shears.onnx.attributes"
local core = require "shears.core"
local fail = require("shears.base.errors").fail
local integer_products = require "shears.onnx.integer_products"
local limits = require "shears.onnx.limits"
local maps = require "shears.base.maps"
local naming = require "shears.import.naming"
local operator = require "shears.onnx.operator"
local quantized_weights = require "shears.onnx.quantized_weights"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"
local tensors = require "shears.onnx.tensors"
local topological_sort = require "shears.onnx.topological_sort"
local try = require "shears.base.try"

local MAX_EXPANDED_SIZE = 4096 -- a folded constant may be larger than its inputs up to this element count

---The operators whose results contain only elements of their first input.
local MOVES_DATA = maps.word_set "Identity Transpose Reshape Flatten Squeeze Unsqueeze Slice Split"

---@class shears.onnx.Subgraph: shears.Graph
---@field declarations {input: table[], output: table[]}? its ValueInfoProtos, which export needs for a loop

---@class shears.onnx.Builder
---@field source shears.onnx.Source
---@field opset integer
---@field ir_version integer
---@field functions shears.onnx.Functions
---@field failures string[] a message for each unsupported node, tensor or port
---@field names table<shears.Tensor, string> each constant's name, or that of its largest folded input
---@field initializers table<shears.Tensor, boolean> the constants that the file stores as they are
---@field overridable table<shears.Tensor, string> the initializers that are also inputs, and are used as they are
---@field grids table<shears.Tensor, shears.onnx.Grid> of the dequantized constants
local Builder = {}
Builder.__index = Builder

---@param source shears.onnx.Source
---@param opset integer
---@param ir_version integer
---@param functions shears.onnx.Functions
---@return shears.onnx.Builder
function Builder.new(source, opset, ir_version, functions)
  local self = {
    source = source,
    opset = opset,
    ir_version = ir_version,
    functions = functions,
    failures = {},
    names = {},
    grids = {},
    initializers = {},
    overridable = {},
  }
  return setmetatable(self, Builder)
end

---Calls `body`, and records its error message in `failures` instead of raising it.
---@param label string
---@param body function
---@param ... any
---@return any result nil after an error
function Builder:protect(label, body, ...)
  local ok, result = try(body, ...)
  if not ok and type(result) ~= "string" then
    error(result, 0)
  elseif not ok then
    table.insert(self.failures, ("%s: %s"):format(label, run.strip_location(result)))
  end
  return ok and result or nil
end

---@param proto table
---@return string
local function format_label(proto)
  local name = (proto.name or "") ~= "" and proto.name or proto.output[1] or ""
  return ("%s '%s'"):format(operator.get_full_name(proto.domain, proto.op_type or "?"), name)
end

---@param proto table
---@param inputs table
---@param used table<string, boolean>
---@return shears.onnx.Operator
function Builder:create_operator(proto, inputs, used)
  if not operator.is_known(operator.get_full_name(proto.domain, proto.op_type or "?")) then
    fail "unsupported operator; define it with sh.onnx.register"
  end
  limits.check_list("a node's inputs and outputs", #proto.input + #proto.output)
  local values, fields = attributes.read(self.functions:resolve_attributes(proto.attribute), self.source)
  local callee, last_used = operator.Operator(proto, values, fields), 0
  for position, name in ipairs(proto.output) do
    last_used = used[name] and position or last_used
  end
  local info =
    { opset = self.opset, input_count = #proto.input, output_count = #proto.output, last_used = last_used }
  callee:check(inputs, info)
  return callee
end

---@param callee shears.onnx.Operator
---@param inputs table
---@return shears.Tensor[]? results in the dtypes that ONNX specifies
local function fold(callee, inputs)
  local definition, size, float_type = callee:get_definition(), 0, nil
  if not definition or definition.random or definition.subgraphs or definition.is_sequential then
    return nil
  elseif symbols.collect_values(inputs)[1] then
    return nil
  end
  for position = 1, inputs.n do
    local input = inputs[position]
    size = size + (input and input:numel() or 0)
    float_type = float_type or input and input:is_floating_point() and input.dtype
  end
  -- A node that fails is not folded, since it may be in a branch that never runs.
  ---@type any[]
  local results = table.pack(try(callee --[[@as function]], table.unpack(inputs, 1, inputs.n)))
  local ok = table.remove(results, 1)
  if not ok or (inputs.n > 0 and results[1]:numel() > math.max(size, MAX_EXPANDED_SIZE)) then
    return nil
  end
  local dtype = callee.op_type == "CastLike" and inputs[2].dtype
    or callee.op_type == "Cast" and callee.attributes.dtype
    or tensors.DTYPES[callee.attributes.output_dtype]
  for index, result in ipairs(results) do
    results[index] = result.dtype == "float32" and result:to(dtype or float_type or "float32") or result
  end
  return results
end

---Returns the grid of result `index` of a folded node, if that is a dequantized constant.
---@param callee shears.onnx.Operator
---@param inputs table
---@param index integer
---@return shears.onnx.Grid?
function Builder:find_grid(callee, inputs, index)
  if callee.op_type == "DequantizeLinear" then
    local node = { operator = callee, dtype = inputs[1].dtype, scale = inputs[2], zero_point = inputs[3] }
    return quantized_weights.create_grid(node, inputs[1])
  end
  local grid = MOVES_DATA[callee.op_type] and self.grids[inputs[1]] or nil
  return grid
    and quantized_weights.map_grid(grid, function(field)
      return (select(index, callee(grid[field], table.unpack(inputs, 2, inputs.n))))
    end)
end

---@param proto table
---@param callee shears.onnx.Operator
---@param inputs table
---@param results shears.Tensor[]
---@param scope table
function Builder:bind_constants(proto, callee, inputs, results, scope)
  local source
  for position = 1, inputs.n do
    local input = inputs[position]
    source = input and (not source or input:numel() > source:numel()) and input or source
  end
  for index, name in ipairs(proto.output) do
    local constant = results[index] and results[index]:detach()
    if constant then
      scope[name] = constant
      local call = self.functions.call
      self.names[constant] = not naming.is_parameter(name) and self.names[source]
        or call and call.name .. "/" .. name
        or name
      self.grids[constant] = self:protect(format_label(proto), self.find_grid, self, callee, inputs, index)
    end
  end
end

---Builds the subgraphs of a node, and appends the module and the captured outer values to its inputs.
---@param proto table
---@param callee shears.onnx.Operator
---@param inputs table
---@param scope table
function Builder:add_subgraphs(proto, callee, inputs, scope)
  local captured, seen = { n = 0 }, {}
  for _, name in ipairs(topological_sort.get_captured(proto)) do
    if symbols.is_value(scope[name]) and not seen[name] then
      captured.n, seen[name] = captured.n + 1, true
      captured[captured.n] = scope[name]
    end
  end
  limits.check_list("the outer values that a subgraph uses", captured.n)
  for _, key in ipairs(assert(callee:get_definition()).subgraphs) do
    local source, subgraph = callee.attributes[key], Graph() --[[@as shears.onnx.Subgraph]]
    local outputs, inner_scope = topological_sort.get_outputs(source), setmetatable({}, { __index = scope })
    if callee.op_type == "If" and (#outputs ~= #proto.output or source.input[1]) then
      fail("%s: expected %s to be a graph with %d outputs", format_label(proto), key, #proto.output)
    end
    subgraph.declarations = { input = source.input, output = source.output }
    subgraph.arguments = { n = #source.input + captured.n }
    for index, input in ipairs(source.input) do
      subgraph.arguments[index] = symbols.Value(input.name or "")
      inner_scope[input.name or ""] = subgraph.arguments[index]
    end
    table.move(captured, 1, captured.n, #source.input + 1, subgraph.arguments)
    self:build_graph(subgraph, source, outputs, inner_scope)
    callee.attributes[key] = subgraph
  end
  local input_count = callee.attributes.input_count or 1
  inputs[input_count + 1], inputs.n = symbols.Submodule "", input_count + 1 + captured.n
  table.move(captured, 1, captured.n, input_count + 2, inputs)
end

---Whether a node takes an overridable initializer that is not a weight. Folding it would fix that input.
---@param callee shears.onnx.Operator
---@param inputs table
---@return boolean
function Builder:takes_setting(callee, inputs)
  local is_overridable, rank = false, 0
  for position = 1, inputs.n do
    local input = inputs[position]
    is_overridable = is_overridable or self.overridable[input] ~= nil
    rank = math.max(rank, core.is_tensor(input) and input:dim() or 0)
  end
  return is_overridable
    and rank < 2
    and callee.op_type ~= "Identity"
    and not callee.op_type:find "[Qq]uantize"
end

---@param proto table
---@param scope table<string, any>
---@return table inputs with their count in `n`
local function get_inputs(proto, scope)
  local inputs = { n = #proto.input }
  for position, name in ipairs(proto.input) do
    if name ~= "" and scope[name] == nil then
      fail("%s: input %q is undefined", format_label(proto), name)
    end
    inputs[position] = name ~= "" and scope[name] or nil
  end
  return inputs
end

---Appends the nodes that replace one whose definition has `expand`.
---@param graph shears.Graph
---@param proto table
---@param callee shears.onnx.Operator
---@param used table<string, boolean>
---@param scope table<string, any>
---@return boolean is_kept whether the node is to run as it is
function Builder:expand_node(graph, proto, callee, used, scope)
  local expansion, inputs = Expansion.new(self, graph, proto), get_inputs(proto, scope)
  local expand = assert(assert(callee:get_definition()).expand)
  local results = expand(expansion, callee.attributes, table.unpack(inputs, 1, inputs.n))
  for position, name in ipairs(results and proto.output or {}) do
    local result = assert(results)[position]
    if used[name] and not result then
      fail("output %d is not supported", position)
    elseif symbols.is_value(result) and name ~= "" then
      result.name = name
    end
    scope[name] = result
  end
  return not results
end

---Appends a node of a built-in or registered operator.
---@param graph shears.Graph
---@param proto table
---@param used table<string, boolean>
---@param scope table<string, any> a value or a constant, by name; false for an omitted input of a function
function Builder:add_operator(graph, proto, used, scope)
  local label, inputs = format_label(proto), get_inputs(proto, scope)
  local callee = self:protect(label, self.create_operator, self, proto, inputs, used)
  local definition = callee and callee:get_definition() or {}
  if
    definition.expand and not self:protect(label, self.expand_node, self, graph, proto, callee, used, scope)
  then
    for _, name in ipairs(proto.output) do -- after a failure, later nodes are still checked
      scope[name] = rawget(scope, name) or symbols.Value(name)
    end
    return
  end
  local constants = callee and not self:takes_setting(callee, inputs) and fold(callee, inputs)
  if constants then
    for position = 1, inputs.n do
      self.overridable[inputs[position] or false] = nil
    end
    return self:bind_constants(proto, callee, inputs, constants, scope)
  elseif definition.subgraphs then
    self:add_subgraphs(proto, callee, inputs, scope)
  end
  local results = {}
  for position, name in ipairs(proto.output) do
    results[position] = symbols.Value(name)
    scope[name] = results[position]
  end
  local where = ("%s, %s: "):format(self.source.path:match "[^/]*$", label)
  local node = { kind = "call", callee = callee, arguments = inputs, results = results, where = where }
  table.insert(graph.nodes, node)
end

---Appends the nodes of a function that the used outputs of the call `proto` need.
---@param graph shears.Graph
---@param proto table
---@param definition shears.onnx.Function
---@param used table<string, boolean>
---@param scope table<string, any>
function Builder:inline_call(graph, proto, definition, used, scope)
  local body, inputs, arguments = definition.proto, get_inputs(proto, scope), {}
  local outputs, names = {}, {}
  for position, name in ipairs(body.input) do
    arguments[name] = inputs[position] or false
  end
  for position, name in ipairs(proto.output) do
    if used[name] then
      table.insert(names, name)
      table.insert(outputs, body.output[position] or "")
    end
  end
  local results = self.functions:enter_call(definition, proto, function()
    return (self:add_nodes(graph, { node = body.node, input = {}, initializer = {} }, outputs, arguments))
  end)
  for index, name in ipairs(names) do
    scope[name] = results[index]
  end
end

---Marks the casts to 16-bit floats whose results are cast again or returned, with no arithmetic in between.
---Like ONNX Runtime on a CPU, shears computes 16-bit arithmetic in float32 without rounding its operands.
---@param graph shears.Graph
local function mark_rounding_casts(graph)
  local is_exposed = arrays.to_set(graph:get_outputs())
  for position = #graph.nodes, 1, -1 do
    local node = graph.nodes[position]
    local op_type, input = operator.get_op_type(node), node.arguments[1]
    if op_type == "Cast" and node.callee.attributes.dtype:find "float16" then
      node.callee.attributes.rounds = is_exposed[node.results[1]]
    end
    if input and (op_type == "Cast" or (MOVES_DATA[op_type] and is_exposed[node.results[1]])) then
      is_exposed[input] = true
    end
  end
end

---Appends the nodes that `outputs` need.
---@param graph shears.Graph
---@param proto table a GraphProto
---@param outputs string[]
---@param outer table<string, any> the inputs, or the scope of the enclosing graph
---@return table results with their count in `n`
---@return table<string, boolean> used
function Builder:add_nodes(graph, proto, outputs, outer)
  local nodes, used = topological_sort.sort(proto, outputs)
  local scope = setmetatable({}, { __index = outer })
  -- Before IR version 4, every initializer had to be listed as an input, and none could be overridden.
  local is_input = arrays.to_set(self.ir_version >= 4 and arrays.pluck(proto.input, "name") or {})
  for _, initializer in ipairs(proto.initializer) do
    local name = initializer.name
    if used[name] then
      local constant = self:protect(("the tensor '%s'"):format(name), tensors.read, initializer, self.source)
      scope[name] = constant or symbols.Value(name)
      if constant then
        self.names[constant], self.initializers[constant] = name, true
        self.overridable[constant] = is_input[name] and name or nil
      end
    end
  end
  quantized_weights.dequantize_shared_tables(nodes, scope, outputs)
  if integer_products.merge_scales(nodes, scope) then
    nodes = topological_sort.sort({ node = nodes }, outputs)
  end
  for _, node in ipairs(nodes) do
    local definition = self.functions:find_definition(node)
    if definition then
      self:inline_call(graph, node, definition, used, scope)
    else
      self:add_operator(graph, node, used, scope)
    end
  end
  local results = { n = #outputs }
  for index, name in ipairs(outputs) do
    results[index] = scope[name] or fail("output %q is undefined", name)
  end
  return results, used
end

---Builds the nodes and results of `graph`.
---@param graph shears.Graph
---@param proto table a GraphProto
---@param outputs string[]
---@param outer table<string, any> the inputs, or the scope of the enclosing graph
---@return table<string, boolean> used
function Builder:build_graph(graph, proto, outputs, outer)
  if proto.sparse_initializer[1] then
    fail "sparse initializers are not supported"
  end
  local results, used = self:add_nodes(graph, proto, outputs, outer)
  graph.results = results
  mark_rounding_casts(graph)
  return used
end

return Builder
