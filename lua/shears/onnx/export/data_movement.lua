-- Export rules for views, copies, tensor creation and indexing.
local Emitter = require "shears.onnx.export.emitter"
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"

local ops, add_sizes = core.ops, Emitter.add_sizes

---@type table<string, shears.onnx.Rule>
local rules = {}

for name in ("clone contiguous detach to"):gmatch "%S+" do
  rules[name] = function(e, args, result)
    return e:as(args.input, result.dtype)
  end
end

for name in ("reshape view flatten unflatten squeeze unsqueeze"):gmatch "%S+" do
  rules[name] = function(e, args, result)
    return e:reshape(e:as(args.input), result.sizes)
  end
end

for name, source in pairs { expand = "input", copy = "src", full = "fill_value" } do
  rules[name] = function(e, args, result)
    return e:add("Expand", { e:as(args[source], result.dtype), e:as_ints(result.sizes) })
  end
end

function rules.arange(e, args, result)
  local dtype = result.dtype:find "float" and e.float_dtype or "int64"
  return e:add("Range", { e:as(args.start, dtype), e:as(args.stop, dtype), e:as(args.step, dtype) }), dtype
end

---Returns the `perm` attribute for `transpose` or `permute`.
---@param args table
---@return integer[]
local function get_permutation(args)
  local dims = args.dims or arrays.range(1, #args.input.shape)
  if args.dim0 and dims[1] then
    dims[args.dim0], dims[args.dim1] = args.dim1, args.dim0
  end
  return Emitter.to_axes(dims)
end

function rules.permute(e, args)
  local order = get_permutation(args)
  return order[2] and e:add("Transpose", { e:as(args.input) }, { perm = order }) or e:as(args.input)
end
rules.transpose = rules.permute

---Returns the 0-based start and stop of `select`, `narrow` or `slice`; negative values count from the end.
---@param args table
---@return integer|shears.graph.Size start
---@return integer|shears.graph.Size stop
local function get_bounds(args)
  local first, last = args.index or args.start or args.first, args.last
  local is_from_end = type(first) == "number" and first < 0
  local start = is_from_end and first or add_sizes(first, -1)
  if last then
    return start, last == -1 and math.maxinteger or type(last) == "number" and last < 0 and last + 1 or last
  end
  local stop = add_sizes(start, args.length or 1)
  return start, is_from_end and stop == 0 and math.maxinteger or stop
end

function rules.slice(e, args)
  local start, stop = get_bounds(args)
  return e:slice(e:as(args.input), args.dim, start, stop, args.step)
end
rules.narrow = rules.slice

function rules.select(e, args)
  return e:add("Gather", { e:as(args.input), e:as(get_bounds(args), "int64") }, { axis = args.dim - 1 })
end

function rules.unfold(e, args, result)
  local dim = args.dimension
  if type(result.sizes[dim]) ~= "number" then
    return nil, "it unfolds the batch dimension"
  end
  local indices = ops.arange(0, args.input.shape[dim], 1, "int64"):unfold(1, args.size, args.step)
  local order = arrays.range(0, #args.input.shape)
  table.insert(order, (table.remove(order, dim + 1)))
  local windows = e:add("Gather", { e:as(args.input), e:add_constant(indices) }, { axis = dim - 1 })
  return e:add("Transpose", { windows }, { perm = order })
end

function rules.cat(e, args, result)
  local parts = {}
  for _, part in ipairs(args.tensors) do
    if #part.shape == #result.shape then
      parts[#parts + 1] = e:as(part, result.dtype)
    end
  end
  return e:add("Concat", parts, { axis = (args.dim < 0 and args.dim or args.dim - 1) })
end

function rules.index_select(e, args, result)
  local indices = e:as(args.index, "int64")
  indices = #args.index.shape == 1 and indices or e:reshape(indices, { -1 })
  return e:add("Gather", { e:as(args.input, result.dtype), indices }, { axis = args.dim - 1 })
end

function rules.embedding(e, args, result)
  return e:add("Gather", { e:as(args.weight, result.dtype), e:as(args.input, "int64") })
end

function rules.gather(e, args)
  return e:add("GatherElements", { e:as(args.input), e:as(args.index, "int64") }, { axis = args.dim - 1 })
end

for name, reduction in pairs { scatter = false, scatter_add = "add" } do
  rules[name] = function(e, args, result)
    if reduction and e.opset < 16 then
      return nil, "it requires opset 16"
    end
    local values, sizes = e:as(args.src, result.dtype), args.index.sizes
    if type(args.src) == "table" and args.src.shape and args.src.shape[1] then
      values = e:add("Slice", { values, e:as_ints(common.fill_array(#sizes, 0)), e:as_ints(sizes) })
    else
      values = e:add("Expand", { values, e:as_ints(sizes) })
    end
    local inputs = { e:as(args.input, result.dtype), e:as(args.index, "int64"), values }
    return e:add("ScatterElements", inputs, { axis = args.dim - 1, reduction = reduction or nil })
  end
end

function rules.one_hot(e, args)
  if args.num_classes < 0 then
    return nil, "without num_classes, the output size depends on the input"
  end
  return e:add("OneHot", { e:as(args.input, "int64"), e:as_ints { args.num_classes }, e:as_ints { 0, 1 } })
end

for _, name in ipairs { "triu", "tril" } do
  rules[name] = function(e, args, result)
    local x, rank = e:as(args.input), #result.shape
    if e.opset >= 14 then
      return e:add("Trilu", { x, e:as(args.diagonal, "int64") }, { upper = name == "triu" })
    elseif type(result.sizes[rank - 1]) ~= "number" or type(result.sizes[rank]) ~= "number" then
      return nil, "it requires opset 14"
    end
    local mask = ops[name](ops.full({ table.unpack(result.shape, rank - 1) }, true, "bool"), args.diagonal)
    return e:add("Where", { e:add_constant(mask), x, e:as(0, result.dtype) })
  end
end

---For each writable view operator: returns the updated base tensor, given `new`, the updated view.
---@type table<string, fun(e: shears.onnx.Emitter, args: table, new: string): string?>
local write_backs = {}

for name in ("contiguous detach to reshape view flatten unflatten squeeze unsqueeze"):gmatch "%S+" do
  write_backs[name] = function(e, args, new)
    return e:reshape(new, args.input.sizes)
  end
end

function write_backs.permute(e, args, new)
  local inverse = {}
  for index, axis in ipairs(get_permutation(args)) do
    inverse[axis + 1] = index - 1
  end
  return inverse[2] and e:add("Transpose", { new }, { perm = inverse }) or new
end
write_backs.transpose = write_backs.permute

function write_backs.slice(e, args, new)
  if (args.step or 1) ~= 1 then
    return nil
  end
  local base, start, stop = e:as(args.input), get_bounds(args)
  new = args.index and e:add("Unsqueeze", { new, e:as_ints { args.dim - 1 } }) or new
  local parts = { e:slice(base, args.dim, 0, start), new, e:slice(base, args.dim, stop, math.maxinteger) }
  return e:add("Concat", parts, { axis = args.dim - 1 })
end
write_backs.narrow, write_backs.select = write_backs.slice, write_backs.slice

return { rules = rules, write_backs = write_backs }
