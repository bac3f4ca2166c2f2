-- Updates the sizes in the nodes of an imported graph after `sh.shrink` has removed channels.
local core = require "shears.core"
local maps = require "shears.base.maps"
local operator = require "shears.onnx.operator"
local symbols = require "shears.graph.symbols"

local MIN_WHERE_OPSET = 9
local IS_SIZE_ARITHMETIC = maps.word_set "Add Cast Div Floor Identity Mod Mul Reshape Squeeze Sub Unsqueeze"

---The update of one node.
---@class shears.onnx.Resizing
---@field node shears.graph.Node
---@field graph shears.onnx.ImportedGraph
---@field calls shears.shrink.ResizedCall[] the operator calls that the node made
---@field all_calls table<shears.graph.Node, shears.shrink.ResizedCall[]>
---@field producers table<shears.graph.Value, shears.graph.Node>
---@field is_channel_arithmetic table<shears.graph.Value, boolean> a cache
---@field nodes shears.graph.Node[] the updated nodes that precede `node`
---@field undo_log shears.ScopeGuard

---@param values integer[]
---@return shears.Tensor
local function to_int64_tensor(values)
  return core.from_list(values, "int64")
end

---Inserts a node before the current one.
---@param resizing shears.onnx.Resizing
---@param callee shears.onnx.Operator
---@param inputs table with their count in `n`
---@param replaced shears.graph.Value the value that its result replaces
---@return shears.graph.Value
local function insert_node(resizing, callee, inputs, replaced)
  local result = symbols.Value(replaced.name .. "_shrunk")
  table.insert(resizing.nodes, { kind = "call", callee = callee, arguments = inputs, results = { result } })
  return result
end

---Appends the leaf operands of the nested Concats that compute `shape`, and their lengths.
---@param resizing shears.onnx.Resizing
---@param shape shears.graph.Value|shears.Tensor
---@param parts table with their count in `n`
---@param lengths integer[]
---@return shears.graph.Node? concat the producer of `shape`, if it is a Concat
local function flatten_concats(resizing, shape, parts, lengths)
  local source = resizing.producers[shape]
  local call = operator.get_op_type(source) == "Concat" and (resizing.all_calls[source] or {})[1]
  if not call then
    return nil
  end
  for position, part in ipairs(source.arguments) do
    if not flatten_concats(resizing, part, parts, lengths) then
      parts.n = parts.n + 1
      parts[parts.n], lengths[parts.n] = part, call.operands[position].before[1]
    end
  end
  return source
end

---Whether `value` is computed only from constants and from the sizes of dimensions that shrink.
---@param resizing shears.onnx.Resizing
---@param value shears.graph.Value|shears.Tensor
---@return boolean
local function is_channel_arithmetic(resizing, value)
  local node, memo = resizing.producers[value], resizing.is_channel_arithmetic
  local op_type = operator.get_op_type(node)
  if memo[value] == nil and IS_SIZE_ARITHMETIC[op_type] then
    memo[value] = true
    for _, operand in ipairs(symbols.collect_values(node.arguments)) do
      memo[value] = memo[value] and is_channel_arithmetic(resizing, operand)
    end
  elseif memo[value] == nil and op_type == "Gather" then
    local shape, index = resizing.producers[node.arguments[1]], node.arguments[2]
    local is_size = operator.get_op_type(shape) == "Shape" and core.is_tensor(index) and index:numel() == 1
    local calls = is_size and resizing.all_calls[resizing.producers[shape.arguments[1]]]
    local change = calls and calls[#calls].result
    if change and shape.callee.attributes.start == 0 and shape.callee.attributes["end"] >= #change.before then
      local dim = index:item() % #change.before + 1
      memo[value] = change.before[dim] ~= change.after[dim]
    end
  end
  return memo[value] == true
end

---Replaces the entries of a shape that are computed from a channel count by their expected values. A head width of
---`channels // 4` would otherwise shrink, although heads were removed.
---@param resizing shears.onnx.Resizing
---@param parts table the arguments of a Concat
---@param lengths integer[] the element count of each part
---@return boolean has_changed
local function fold_channel_sizes(resizing, parts, lengths)
  local sizes, has_changed = resizing.calls[#resizing.calls].result.after, false
  local dim = #sizes
  for position = parts.n, 1, -1 do
    if lengths[position] == 1 and is_channel_arithmetic(resizing, parts[position]) then
      parts[position], has_changed = to_int64_tensor { sizes[dim] }, true
    end
    dim = dim - lengths[position]
  end
  return has_changed
end

---Writes `sizes` into the parts of a shape. A computed size of a Reshape may include the batch, so one is replaced
---by -1 if none is yet, and the others are unchanged.
---@param parts table the arguments of a Concat
---@param lengths integer[] the element count of each part
---@param sizes table<integer, integer> by 0-based position from the end
---@param is_reshape boolean
---@return table
local function resize_parts(parts, lengths, sizes, is_reshape)
  local may_replace = true
  for _, part in ipairs(is_reshape and parts or {}) do
    may_replace = may_replace and not (core.is_tensor(part) and part:eq(-1):any():item())
  end
  local new_parts, from_end = maps.merge({}, parts), 0
  for position = parts.n, 1, -1 do
    local entries = core.is_tensor(parts[position]) and parts[position]:tolist()
    if entries then
      for index = #entries, 1, -1 do
        entries[index], from_end = entries[index] > 1 and sizes[from_end] or entries[index], from_end + 1
      end
      new_parts[position] = to_int64_tensor(entries)
    else
      if lengths[position] == 1 and sizes[from_end] and may_replace then
        new_parts[position] = to_int64_tensor { is_reshape and -1 or sizes[from_end] }
        may_replace = not is_reshape
      end
      from_end = from_end + lengths[position]
    end
  end
  return new_parts
end

---Inserts a Where that overrides some entries of a computed shape.
---@param resizing shears.onnx.Resizing
---@param shape shears.graph.Value
---@param sizes table<integer, integer> as for `resize_parts`
---@return shears.graph.Value
local function override_entries(resizing, shape, sizes)
  local calls, is_overridden, entries = resizing.all_calls[resizing.producers[shape]], {}, {}
  local length = calls[#calls].result.before[1]
  for index = 1, length do
    is_overridden[index], entries[index] = sizes[length - index] ~= nil, sizes[length - index] or 0
  end
  local inputs = { core.from_list(is_overridden, "bool"), to_int64_tensor(entries), shape, n = 3 }
  return insert_node(resizing, operator.Operator({ op_type = "Where" }, {}, {}), inputs, shape)
end

---Sets entries of the shape that is input `position`. Its producer is unchanged, since other nodes may use it.
---@param resizing shears.onnx.Resizing
---@param position integer
---@param sizes table<integer, integer> as for `resize_parts`
local function set_entries(resizing, position, sizes)
  local args, parts, lengths = resizing.node.arguments, { n = 0 }, {}
  local shape, is_reshape = args[position], resizing.node.callee.op_type == "Reshape"
  local source = resizing.producers[shape]
  local concat = flatten_concats(resizing, shape, parts, lengths)
  local is_folded = concat and is_reshape and fold_channel_sizes(resizing, parts, lengths)
  if not (shape and (next(sizes) or is_folded)) then
    return
  end
  if core.is_tensor(shape) then
    shape = resize_parts({ shape, n = 1 }, {}, sizes, false)[1]
  elseif concat then
    local callee = setmetatable(maps.merge({}, source.callee), getmetatable(source.callee))
    callee.name = nil
    parts = resize_parts(parts, lengths, sizes, is_reshape)
    shape = insert_node(resizing, callee, parts, shape)
  elseif resizing.all_calls[source] and resizing.graph.interface.opset >= MIN_WHERE_OPSET then
    shape = operator.get_op_type(source) == "Shape" and shape or override_entries(resizing, shape, sizes)
  end
  resizing.undo_log:set(args, position, shape)
end

---Returns the new sizes of the node's result that differ from the old ones, by 0-based position from the end.
---@param resizing shears.onnx.Resizing
---@return table<integer, integer>
local function find_changed_sizes(resizing)
  local result, sizes = resizing.calls[#resizing.calls].result, {}
  for dim, size in ipairs(result.after) do
    if size ~= result.before[dim] then
      sizes[#result.after - dim] = size
    end
  end
  return sizes
end

---@type table<string, fun(resizing: shears.onnx.Resizing)>
local RULES = {}

function RULES.Reshape(resizing)
  set_entries(resizing, resizing.node.arguments.n, find_changed_sizes(resizing))
end
RULES.Expand, RULES.ConstantOfShape = RULES.Reshape, RULES.Reshape

function RULES.Resize(resizing)
  local sizes, axes = find_changed_sizes(resizing), resizing.node.callee.attributes.axes
  if axes then
    local rank, result_sizes = #resizing.calls[#resizing.calls].result.after, sizes
    sizes = {}
    for index, axis in ipairs(axes) do
      sizes[#axes - index] = result_sizes[rank - 1 - axis % rank]
    end
  end
  set_entries(resizing, 4, sizes)
end

function RULES.Tile(resizing)
  local repeats, input = find_changed_sizes(resizing), resizing.calls[1].operands[1].after
  for from_end, size in pairs(repeats) do
    repeats[from_end] = size // (input[#input - from_end] or 1)
  end
  set_entries(resizing, 2, repeats)
end

---Returns the node's calls that select a range of a dimension that shrinks.
---@param resizing shears.onnx.Resizing
---@return shears.shrink.ResizedCall[]
local function find_range_calls(resizing)
  local calls = {}
  for _, call in ipairs(resizing.calls) do
    if call.range then
      calls[#calls + 1] = call
    end
  end
  return calls
end

---Sets one entry of a Slice's starts or ends, which are attributes in old opsets and inputs in newer ones.
---@param resizing shears.onnx.Resizing
---@param key "starts"|"ends"
---@param axis_index integer
---@param count integer the number of sliced axes
---@param value integer
local function set_bound(resizing, key, axis_index, count, value)
  local attributes, args = resizing.node.callee.attributes, resizing.node.arguments
  local position = key == "starts" and 2 or 3
  local entries = attributes[key] or (core.is_tensor(args[position]) and args[position]:tolist())
  if not entries and count ~= 1 then
    return -- computed bounds may adapt at run time
  end
  entries = maps.merge({}, entries or {})
  entries[axis_index] = value
  if attributes[key] then
    resizing.undo_log:set(attributes, key, entries)
  else
    resizing.undo_log:set(args, position, to_int64_tensor(entries))
  end
end

function RULES.Slice(resizing)
  local args = resizing.node.arguments
  local axes = core.is_tensor(args[4]) and args[4]:tolist() or resizing.node.callee.attributes.axes or {}
  for _, call in ipairs(find_range_calls(resizing)) do
    local range = assert(call.range)
    local axis_index = range.dim
    for index, axis in ipairs(axes) do
      axis_index = axis % #call.result.before + 1 == range.dim and index or axis_index
    end
    set_bound(resizing, "starts", axis_index, #axes, range.offset)
    set_bound(resizing, "ends", axis_index, #axes, range.offset + range.length)
  end
end

---Drops the parts that become empty. A Split with one part becomes an Identity.
function RULES.Split(resizing)
  local node, undo_log, callee = resizing.node, resizing.undo_log, resizing.node.callee
  local calls, sizes, results = find_range_calls(resizing), {}, {}
  if not calls[1] then
    return
  end
  for index, call in ipairs(calls) do
    if call.range.length > 0 or not call.is_discarded then
      sizes[#sizes + 1], results[#results + 1] = call.range.length, node.results[index]
    end
  end
  local takes_input = resizing.graph.interface.opset >= 13 and #sizes > 1
  local attributes, fields = {}, {}
  if #sizes > 1 then
    attributes = { axis = callee.attributes.axis, parts = #sizes, split = not takes_input and sizes or nil }
    fields = { axis = "i", split = "ints" }
  end
  undo_log:set(callee, "op_type", #sizes > 1 and "Split" or "Identity")
  undo_log:set(callee, "attributes", attributes)
  undo_log:set(callee, "fields", fields)
  local inputs =
    { node.arguments[1], takes_input and to_int64_tensor(sizes) or nil, n = takes_input and 2 or 1 }
  undo_log:set(node, "arguments", inputs)
  undo_log:set(node, "results", results)
end

---Updates the head counts of a fused operator, from its calls that split [batch, steps, features] into heads.
---@param resizing shears.onnx.Resizing
local function update_head_counts(resizing)
  local attributes, new_counts = resizing.node.callee.attributes, {}
  for _, call in ipairs(resizing.calls) do
    if call.name == "unflatten" and #call.result.before == 4 then
      new_counts[call.result.before[3]] = call.result.after[3]
    end
  end
  for _, name in ipairs { "num_heads", "q_num_heads", "kv_num_heads" } do
    if new_counts[attributes[name]] then
      resizing.undo_log:set(attributes, name, new_counts[attributes[name]])
    end
  end
end

---@param graph shears.onnx.ImportedGraph
---@param all_calls table<shears.graph.Node, shears.shrink.ResizedCall[]>
---@param undo_log shears.ScopeGuard
return function(graph, all_calls, undo_log)
  local resizing = { graph = graph, all_calls = all_calls, undo_log = undo_log, nodes = {} }
  resizing.producers, resizing.is_channel_arithmetic = graph:find_producers(), {}
  for _, node in ipairs(graph.nodes) do
    local op_type = operator.get_op_type(node)
    if op_type and all_calls[node] then
      local rule = RULES[op_type] or update_head_counts
      resizing.node, resizing.calls = node, all_calls[node]
      rule(resizing)
    end
    table.insert(resizing.nodes, node)
  end
  undo_log:set(graph, "nodes", resizing.nodes)
  graph:drop_unused(function(node)
    return node.kind ~= "call"
  end)
end
