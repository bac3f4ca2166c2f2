-- Generalizes a graph beyond its example. Sizes and modes are plain Lua values, which a trace cannot observe,
-- so the model is retraced at other sizes and in the other mode. An argument that differs becomes a symbolic
-- term; any other difference becomes a guard in `graph.limits`.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local diff = require "shears.graph.diff"
local maps = require "shears.base.maps"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

local ops = core.ops

local dynamic_shapes = {}

local MIN_SCANNED_SIZE, MAX_SCANNED_SIZE = 256, 4096 -- bounds of the largest size that is tried for an axis
local MAX_SCANNED_ELEMENTS = 1 << 26 -- in one value at that size, since a tensor that the model creates has elements
local MAX_SCANNED_NODES = 1 << 13 -- in the traces at consecutive sizes; larger sizes are then sampled
local MIN_CONSECUTIVE_SIZES = 32

---Input dimensions that are resized together.
---@alias shears.graph.Axis {input: shears.graph.Value, dim: integer}[]

---Retraces the model on `args`. `mode` maps the `training` flag of each module to the one to trace with.
---@alias shears.graph.Retrace fun(args: table, mode: (fun(training: boolean): boolean)?): shears.Graph

---Returns the batch axis, and then all other input dimensions, grouped by index and size.
---@param graph shears.Graph
---@param batch shears.graph.Axis
---@return shears.graph.Axis[]
function dynamic_shapes.find_axes(graph, batch)
  local axes, by_key, batch_dims = { batch[1] and batch }, {}, {}
  for _, member in ipairs(batch) do
    batch_dims[member.input] = member.dim
  end
  for _, input in ipairs(graph:get_inputs()) do
    for dim, size in ipairs(input.shape) do
      local key = dim .. ":" .. size
      if batch_dims[input] ~= dim then
        if not by_key[key] then
          by_key[key] = {}
          table.insert(axes, by_key[key])
        end
        table.insert(by_key[key], { input = input, dim = dim })
      end
    end
  end
  return axes
end

---Resizes `example` along `axis` by repeating its entries, so that index inputs stay valid.
---@param graph shears.Graph
---@param example any[]
---@param axis shears.graph.Axis
---@param size integer
---@return any[]
local function resize_example(graph, example, axis, size)
  local frame = { values = {} }
  run.bind_values(graph.arguments, example, frame.values)
  for _, member in ipairs(axis) do
    local tensor = frame.values[member.input]
    local indices = ops.arange(0, size, { dtype = "int64" }) % tensor.shape[member.dim]
    frame.values[member.input] = tensor:detach():index_select(member.dim, indices)
  end
  return symbols.resolve(graph.arguments, frame)
end

---Like `resize_example`, with tensors that have only a shape.
---@param graph shears.Graph
---@param example any[]
---@param axis shears.graph.Axis
---@param size integer
---@return any[]
local function create_shape_example(graph, example, axis, size)
  local frame = { values = {} }
  run.bind_values(graph.arguments, example, frame.values)
  for _, member in ipairs(axis) do
    local tensor = frame.values[member.input]
    local shape = tensor.shape
    shape[member.dim] = size
    frame.values[member.input] = core.create_shape_only(ops.full({}, 0, tensor.dtype):expand(shape))
  end
  return symbols.resolve(graph.arguments, frame)
end

---@param node shears.graph.Node?
---@return string
local function format_location(node)
  local where = node and node.where or ""
  return where == "" and "" or " at " .. where:sub(1, -3)
end

---@param graph shears.Graph
---@param retrace fun(...: any): shears.Graph
---@param ... any passed to `retrace`
---@return shears.graph.Difference[]? differences
---@return string|shears.Graph reason_or_other
local function compare_retrace(graph, retrace, ...)
  local ok, other = run.try_call(retrace, ...)
  if not ok then
    return nil, ("the model fails (%s)"):format(run.strip_location(other))
  end
  local differences, node = diff(graph, other)
  return differences, differences and other or "the model runs different operators" .. format_location(node)
end

---@param a number
---@param b number
---@return boolean
local function is_close(a, b)
  return math.abs(a - b) <= 1e-12 * math.max(math.abs(a), math.abs(b))
end

dynamic_shapes.is_close = is_close

---Fits `values` as an affine function of `sizes`, or as a multiple of their reciprocals.
---@param member {input: shears.graph.Value, dim: integer}
---@param sizes integer[] three sizes, with sizes[2] == sizes[1] + 1
---@param values any[]
---@return shears.graph.Size?
local function fit_size_term(member, sizes, values)
  if type(values[1]) ~= "number" or type(values[2]) ~= "number" or type(values[3]) ~= "number" then
    return nil
  end
  local factor = { input = member.input, dim = member.dim }
  local slope, product = values[2] - values[1], values[1] * sizes[1]
  if is_close(values[3], values[1] + slope * (sizes[3] - sizes[1])) then
    return symbols.Size(slope, values[1] - slope * sizes[1], { factor })
  elseif is_close(values[2] * sizes[2], product) and is_close(values[3] * sizes[3], product) then
    factor.divides = true
    return symbols.Size(product, 0, { factor })
  end
  return nil
end

---Combines the terms that two axes yield for one argument, if it is proportional to both.
---@param previous any
---@param current any
---@return shears.graph.Size?
local function multiply_terms(previous, current)
  if not current:is_a(symbols.Size) or previous.offset ~= 0 or current.offset ~= 0 then
    return nil
  end
  local factor = current.factors[1]
  local size = factor.input.shape[factor.dim]
  local scale = factor.divides and previous.scale * size or previous.scale / size
  if math.type(previous.scale) == "integer" then
    scale = math.tointeger(scale)
  end
  return scale and symbols.Size(scale, 0, { factor, table.unpack(previous.factors) })
end

---Pending replacements of arguments by terms; deferred, since each retrace is compared with the original.
---@class shears.graph.Edits
---@field terms table<table, table<any, any>> by owner, then key
local Edits = {}
Edits.__index = Edits

---@return shears.graph.Edits
function dynamic_shapes.create_edits()
  return setmetatable({ terms = {} }, Edits)
end

---Adds all `new_edits`, or none if one conflicts with an earlier edit of the same argument.
---@param new_edits shears.graph.Difference[]
---@return boolean
function Edits:add(new_edits)
  for _, edit in ipairs(new_edits) do
    local previous = (self.terms[edit.owner] or {})[edit.key]
    edit.term = not previous and edit.term or multiply_terms(previous, edit.term)
    if not edit.term then
      return false
    end
  end
  for _, edit in ipairs(new_edits) do
    self.terms[edit.owner] = self.terms[edit.owner] or {}
    self.terms[edit.owner][edit.key] = edit.term
  end
  return true
end

function Edits:apply()
  for owner, by_key in pairs(self.terms) do
    maps.merge(owner, by_key)
  end
end

---Sets the `term` of each difference in `first`. Returns a difference that has none.
---@param member {input: shears.graph.Value, dim: integer}
---@param sizes integer[] as for `fit_size_term`
---@param first shears.graph.Difference[] between the traces at sizes[1] and sizes[2]
---@param second shears.graph.Difference[] between those at sizes[1] and sizes[3]
---@return shears.graph.Difference?
local function fit_differences(member, sizes, first, second)
  for index = 1, math.max(#first, #second) do
    local a, b = first[index], second[index]
    local is_same_argument = a and b and a.owner == b.owner and a.key == b.key
    local term = is_same_argument and fit_size_term(member, sizes, { a.owner[a.key], a.other, b.other })
    if not term then
      return b or a
    end
    a.term = term
  end
end

---Consecutive sizes at which a model does something else than at the traced ones.
---@alias shears.graph.SizeRange {first: integer, last: integer}

---Finds the branches on the size of `axis`, by traces that compute only shapes. If a script reads a size, or the trace
---at `max_size` differs, it tries consecutive sizes and then powers of two, and bisects between unequal outcomes.
---@param graph shears.Graph
---@param example any[]
---@param axis shears.graph.Axis
---@param retrace shears.graph.Retrace
---@param base_size integer the traces at this size and the next are the reference
---@param max_size integer
---@param is_exhaustive boolean? tries all sizes up to MAX_SCANNED_SIZE, whatever the size of the graph
---@return shears.graph.SizeRange[]? ranges nil if the reference traces fail, or differ in structure
function dynamic_shapes.find_size_branches(graph, example, axis, retrace, base_size, max_size, is_exhaustive)
  local function trace_shapes(size)
    local ok, other = run.try_call(retrace, create_shape_example(graph, example, axis, size))
    return ok and other or nil
  end
  local base, successor = trace_shapes(base_size), trace_shapes(base_size + 1)
  local differences = base and successor and diff(base, successor)
  if not (base and differences) then
    return nil
  end
  local is_divergent = { [base_size] = false, [base_size + 1] = false }
  local function test_size(size)
    if is_divergent[size] == nil then
      local other = trace_shapes(size) -- where the model fails, it has no result to differ from
      local other_differences = other and diff(base, other)
      is_divergent[size] = other ~= nil
        and (
          not other_differences
          or fit_differences(axis[1], { base_size, base_size + 1, size }, differences, other_differences)
            ~= nil
        )
    end
    return is_divergent[size]
  end
  local ranges = {}
  local function scan_interval(low, high)
    if high > low + 1 and test_size(low) ~= test_size(high) then
      scan_interval(low, (low + high) // 2)
      scan_interval((low + high) // 2, high)
    elseif test_size(high) then
      if not (ranges[1] and ranges[#ranges].last == low) then
        table.insert(ranges, { first = high })
      end
      ranges[#ranges].last = high
    end
  end
  if base.reads_sizes or test_size(max_size) then
    local size, consecutive_count = 0, math.max(MAX_SCANNED_NODES // (#base.nodes + 8), MIN_CONSECUTIVE_SIZES)
    if is_exhaustive and base.reads_sizes then
      consecutive_count = MAX_SCANNED_SIZE
    end
    while size < max_size do
      local next_size = size < consecutive_count and size + 1
        or math.min(2 << math.floor(math.log(size, 2)), max_size)
      scan_interval(size, next_size)
      size = next_size
    end
  end
  return ranges
end

---Returns the largest size to try for an axis whose size in `graph` is `size`.
---@param graph shears.Graph
---@param size integer
---@return integer
local function select_max_size(graph, size)
  local element_count = 1
  for value in pairs(graph:find_producers()) do
    element_count = math.max(element_count, arrays.product(value.shape or {}))
  end
  return math.max(
    math.min(size * MAX_SCANNED_ELEMENTS // element_count, MAX_SCANNED_SIZE),
    MIN_SCANNED_SIZE,
    4 * size
  )
end

local CONFLICT_REASON = "an argument depends on both this and another size"

---@param graph shears.Graph
---@param example any[]
---@param axis shears.graph.Axis
---@param retrace shears.graph.Retrace
---@return shears.graph.Difference[]? edits
---@return string|shears.Graph reason_or_larger
local function find_axis_edits(graph, example, axis, retrace)
  local size = axis[1].input.shape[axis[1].dim]
  local sizes, differences, other = { size, size + 1, 2 * size + 3 }, {}, nil
  for index = 2, 3 do
    differences[index], other = compare_retrace(graph, function()
      return retrace(resize_example(graph, example, axis, sizes[index]))
    end)
    if not differences[index] then
      return nil, ("at size %d %s"):format(sizes[index], other)
    end
  end
  local unsupported = fit_differences(axis[1], sizes, differences[2], differences[3])
  if unsupported then
    return nil, "an argument is an unsupported function of this size" .. format_location(unsupported.node)
  end
  return differences[2], other --[[@as shears.Graph]]
end

---Makes `axis` dynamic except at the sizes that take another branch, or else adds guards that fix it to the
---example's size.
---@param graph shears.Graph
---@param example any[]
---@param axis shears.graph.Axis
---@param retrace shears.graph.Retrace
---@param edits shears.graph.Edits
---@return shears.Graph|string outcome the trace at a larger size, or the reason why `axis` is static
function dynamic_shapes.generalize_axis(graph, example, axis, retrace, edits)
  local new_edits, outcome = find_axis_edits(graph, example, axis, retrace)
  if new_edits and not edits:add(new_edits) then
    new_edits, outcome = nil, CONFLICT_REASON
  end
  for index, member in ipairs(axis) do
    local limit = { input = member.input, dim = member.dim }
    if not new_edits then
      limit.size, limit.reason = member.input.shape[member.dim], "it was traced at that size, and " .. outcome
    elseif new_edits[1] and index > 1 then
      limit.size = symbols.Size(1, 0, { axis[1] })
      limit.reason = ("in the example it equaled that of %s"):format(axis[1].input.name)
    end
    graph.limits[#graph.limits + 1] = limit.reason and limit
  end
  local input, dim = axis[1].input, axis[1].dim
  local size = input.shape[dim]
  local max_size = select_max_size(graph, size)
  local ranges = new_edits
    and dynamic_shapes.find_size_branches(graph, example, axis, retrace, size, max_size)
  for _, range in ipairs(ranges or {}) do
    range.last = range.last == max_size and math.maxinteger or range.last
    local reason = ("at size %d the model takes another branch than at size %d"):format(range.first, size)
    table.insert(graph.limits, { input = input, dim = dim, excluded = range, reason = reason })
  end
  return outcome
end

---Makes the graph independent of the modes of the inlined modules, or else adds guards on those modes.
---@param graph shears.Graph
---@param example any[]
---@param root any the graph's module, with the model's modes
---@param retrace shears.graph.Retrace
---@param edits shears.graph.Edits
function dynamic_shapes.generalize_mode(graph, example, root, retrace, edits)
  local root_scope = symbols.Submodule ""
  local differences, reason = compare_retrace(graph, retrace, example, function(training)
    return not training
  end)
  for _, difference in ipairs(differences or {}) do
    local scope = difference.node and difference.node.scope or root_scope
    local train, eval = difference.owner[difference.key], difference.other
    if not scope:find(root).training then
      train, eval = eval, train
    end
    difference.term = symbols.Mode(scope, train, eval)
  end
  if differences and edits:add(differences) then
    return
  end
  local scopes, is_guarded = { root_scope }, {}
  for _, node in ipairs(graph.nodes) do
    scopes[#scopes + 1] = node.scope
  end
  for _, scope in ipairs(scopes) do
    local module = scope:find(root)
    if not is_guarded[module] then
      is_guarded[module] = true
      local limit = { module = scope, training = module.training }
      limit.reason = "in the other mode " .. (differences and CONFLICT_REASON or reason)
      table.insert(graph.limits, limit)
    end
  end
end

return dynamic_shapes
