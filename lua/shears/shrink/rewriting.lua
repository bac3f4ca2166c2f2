-- Updates the constant sizes in graphs, layers and declared ports after channels are removed. The calls of the
-- operator table are rewritten here; a graph with other nodes rewrites those in its method `update_sizes`.
local data_movement = require "shears.shrink.rules.data_movement"
local graphs = require "shears.graph"
local is_library_layer = require("shears.shrink.trace").is_library_layer
local list = require("shears.tensor.composite_helpers").to_array
local maps = require "shears.base.maps"
local ports = require "shears.graph.signature.ports"
local state_ports = require "shears.shrink.state_ports"
local symbols = require "shears.graph.symbols"

---@alias shears.shrink.ShapeChange {before: integer[], after: integer[]}

---One operator call of a graph's node, with its shapes on the example before and after the removal.
---@class shears.shrink.ResizedCall
---@field name string of the operator
---@field operands shears.shrink.ShapeChange[]
---@field result shears.shrink.ShapeChange
---@field range {dim: integer, offset: integer, length: integer}? what a `narrow` or `slice` of channels now selects
---@field is_discarded boolean

---@param dead_channels shears.shrink.DeadChannels
---@param info shears.shrink.TensorInfo
---@return shears.shrink.ShapeChange
local function describe_shape(dead_channels, info)
  local after = {}
  for dim = 1, #info.shape do
    after[dim] = dead_channels:get_new_size(info, dim)
  end
  return { before = info.shape, after = after }
end

---@param dead_channels shears.shrink.DeadChannels
---@param ctx shears.shrink.RuleContext
---@return shears.shrink.ResizedCall
local function describe_call(dead_channels, ctx)
  local call = { name = ctx.operator.name, operands = {}, is_discarded = ctx.is_discarded }
  call.result = describe_shape(dead_channels, ctx.results[1])
  for index, info in ipairs(ctx.operands) do
    call.operands[index] = describe_shape(dead_channels, info)
  end
  if ctx.operator.name == "narrow" or ctx.operator.name == "slice" then
    local input, dim, first = ctx.args.input, data_movement.get_range_start(ctx)
    if call.operands[1].after[dim] ~= input.shape[dim] then
      local axis, last = input.axes[dim], first - 1 + call.result.before[dim]
      call.range = {
        dim = dim,
        offset = #dead_channels:get_kept_positions(table.move(axis, 1, first - 1, 1, {})),
        length = #dead_channels:get_kept_positions(table.move(axis, first, last, 1, {})),
      }
    end
  end
  return call
end

local SHAPE_PARAMETERS = {
  view = "shape",
  reshape = "shape",
  expand = "size",
  full = "size",
  unflatten = "sizes",
  layer_norm = "normalized_shape",
}

---@param node shears.graph.Node an operator
---@param ctx shears.shrink.RuleContext
---@param result shears.shrink.ShapeChange
---@param undo_log shears.ScopeGuard
local function rewrite_shape_argument(node, ctx, result, undo_log)
  local args, key = node.arguments, SHAPE_PARAMETERS[node.name]
  local sizes = symbols.is_term(args[key]) and { args[key] } or maps.merge({}, list(args[key]))
  local offset = #result.after - #sizes
  if node.name == "unflatten" then
    offset = ctx.normalize_dim(ctx.args.input, ctx.args.dim) - 1
  end
  for index, old_size in ipairs(sizes) do
    local before, after = result.before[index + offset], result.after[index + offset]
    if before ~= after and getmetatable(old_size) == symbols.Size then
      local ratio = after / before
      sizes[index] = symbols.Size(old_size.scale * ratio, old_size.offset * ratio, old_size.factors)
    elseif before ~= after and old_size ~= -1 then
      sizes[index] = after
    end
    if sizes[index] ~= old_size then
      undo_log:set(args, key, sizes)
    end
  end
end

---@param node shears.graph.Node an operator
---@param ctx shears.shrink.RuleContext
---@param call shears.shrink.ResizedCall
---@param undo_log shears.ScopeGuard
local function rewrite_operator(node, ctx, call, undo_log)
  local args, range = node.arguments, call.range
  if SHAPE_PARAMETERS[node.name] then
    rewrite_shape_argument(node, ctx, call.result, undo_log)
  elseif range then
    local is_narrow = node.name == "narrow"
    undo_log:set(args, is_narrow and "start" or "first", range.length > 0 and range.offset + 1 or 1)
    undo_log:set(args, is_narrow and "length" or "last", range.length + (is_narrow and 0 or range.offset))
  elseif args.groups and ctx.args.weight.shape[2] == 1 and args.groups > 1 then
    local weight = call.operands[2]
    undo_log:set(args, "groups", args.groups * weight.after[1] // weight.before[1])
  end
end

---Updates the entries of a declared or printed shape that are the example's sizes.
---@param owner {shape: (integer|string)[]?}?
---@param change shears.shrink.ShapeChange
---@param undo_log shears.ScopeGuard
local function update_shape(owner, change, undo_log)
  local shape = owner and owner.shape or {}
  for dim, size in ipairs(change.after) do
    if #shape == #change.after and shape[dim] == change.before[dim] and shape[dim] ~= size then
      undo_log:set(shape, dim, size)
    end
  end
end

---Updates the fields of a normalization layer, which need not have a weight to read its sizes from.
---@param dead_channels shears.shrink.DeadChannels
---@param ctx shears.shrink.RuleContext the call that computes its statistics
---@param undo_log shears.ScopeGuard
local function update_normalization(dead_channels, ctx, undo_log)
  local layer, sizes = ctx:get_module(), describe_shape(dead_channels, ctx.args.input).after
  if is_library_layer(layer) and layer.num_groups then
    undo_log:set(layer, "num_groups", sizes[2])
    undo_log:set(layer, "num_channels", sizes[2] * sizes[3])
  elseif is_library_layer(layer) and layer.normalized_shape then
    undo_log:set(layer, "normalized_shape", { table.unpack(sizes, #sizes - #layer.normalized_shape + 1) })
  end
end

---Updates the declarations, guards and buffers of the state that lost channels.
---@param dead_channels shears.shrink.DeadChannels
---@param undo_log shears.ScopeGuard
local function update_state_ports(dead_channels, undo_log)
  local deps = dead_channels.deps
  local interface, graph = ports.get_interface(deps.model), graphs.get_graph(deps.model)
  local buffers = state_ports.get_buffers(deps.model)
  for input_index, output_index in pairs(deps.state) do
    local buffer = buffers[input_index + #buffers - #deps.traces[1].graph:get_inputs()]
    if buffer then
      local old_data = buffer:detach()
      undo_log:add(function()
        buffer.data = old_data
      end)
      buffer.data = state_ports.narrow_tensor(dead_channels, input_index, old_data)
    end
    local change = describe_shape(dead_channels, deps.state_infos[input_index])
    local value = graph and graph:get_inputs()[input_index]
    update_shape(value, change, undo_log)
    update_shape(interface and interface.inputs[input_index], change, undo_log)
    update_shape(interface and interface.outputs[output_index], change, undo_log)
    for _, limit in ipairs(graph and graph.limits or {}) do
      if limit.input == value and limit.size == change.before[limit.dim] then
        undo_log:set(limit, "size", change.after[limit.dim])
      end
    end
  end
end

---@param dead_channels shears.shrink.DeadChannels
---@param undo_log shears.ScopeGuard
return function(dead_channels, undo_log)
  local all_calls, previous, calls = {}, nil, nil
  for _, ctx in ipairs(dead_channels.deps.contexts) do
    local node = ctx.origin
    if node ~= previous then -- only the first run of each node is described
      previous, calls = node, node and not all_calls[node] and {} or nil
    end
    if node and calls then
      calls[#calls + 1], all_calls[node] = describe_call(dead_channels, ctx), calls
      if node.kind == "operator" and not calls[2] then
        rewrite_operator(node, ctx, calls[1], undo_log)
      end
    end
    if ctx.operator.name == "layer_norm" or ctx.operator.name == "mean" then
      update_normalization(dead_channels, ctx, undo_log)
    end
  end
  for node, node_calls in pairs(all_calls) do
    local value = node.results[1]
    update_shape(symbols.is_value(value) and value or nil, node_calls[#node_calls].result, undo_log)
  end
  update_state_ports(dead_channels, undo_log)
  local is_updated = {}
  for _, module in ipairs(dead_channels.deps.model:modules()) do
    local graph = graphs.get_graph(module) --[[@as shears.onnx.ImportedGraph?]]
    if graph and graph.update_sizes and not is_updated[graph] then
      is_updated[graph] = true
      graph:update_sizes(all_calls, undo_log)
    end
  end
end
