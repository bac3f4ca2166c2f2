-- Operators that rearrange elements.
local arrays = require "shears.base.arrays"
local broadcast_shape = require("shears.tensor.composite_helpers").broadcast_shape
local core = require "shears.core"
local define = require("shears.torch.operators.registry").define
local dtypes = require "shears.torch.operators.dtypes"
local is_list = require("shears.torch.values").is_list
local limits = require "shears.torch.limits"

local T, ops = require("shears.tensor").functions, core.ops
local VIEW = { is_view = true }

define("view reshape _unsafe_view", "self size", ops.reshape, { is_view = true, takes_shape = true })
define("expand broadcast_to", "self size", ops.expand, VIEW)
define("flatten", "self start_dim=0 end_dim=-1", T, VIEW)
define("unflatten", "self dim sizes", T, VIEW)
define("transpose swapaxes", "self dim0 dim1", T, VIEW)
define("permute", "self dims", T, VIEW)
define("movedim moveaxis", "self source destination", T, VIEW)
define("squeeze unsqueeze", "self dim", T, VIEW)
define("t ravel", "self", T, VIEW)
define("unfold", "self dimension size step", T, VIEW)
define("flip", "self dims", T)
define("roll", "self shifts dims", T)
define("repeat", "self repeats", T)
define("tile", "self repeats", T)
define("tril triu", "self diagonal=0", T)
define("repeat_interleave", "self repeats dim output_size", function(input, repeats, dim)
  return T.repeat_interleave(input, repeats, dim)
end)

for names, key in pairs { numpy_T = "T", mT = "mT" } do
  define(names, "self", function(input)
    return input[key]
  end, VIEW)
end
for names, reshape in pairs { ["view_as reshape_as"] = ops.reshape, expand_as = ops.expand } do
  define(names, "self other", function(input, other)
    return reshape(input, core.get_shape(other))
  end, VIEW)
end

---@param input shears.Tensor
---@param dim integer
local function check_part_count(input, dim)
  limits.check("the length of a list", input:size(dim), limits.MAX_LENGTH)
end

define("unbind", "self dim=0", function(input, dim)
  check_part_count(input, dim)
  return T.unbind(input, dim)
end, VIEW)
define("chunk unsafe_chunk", "self chunks dim=0", T.chunk, VIEW)
define("split split_with_sizes unsafe_split", "self split_size dim=0", T.split, VIEW)

define("cat concat concatenate", "tensors dim=0", function(tensors, dim)
  local parts = {}
  for _, tensor in ipairs(tensors) do -- PyTorch ignores empty vectors, whatever the rank of the others
    parts[#parts + 1] = (tensor:dim() ~= 1 or #tensor > 0) and tensor or nil
  end
  return ops.cat(parts[1] and parts or tensors, parts[1] and dim or 1)
end)
define("stack", "tensors dim=0", function(tensors, dim)
  return T.stack(arrays.map(tensors, dtypes.to_tensor), dim)
end)
define("hstack", "tensors", function(tensors)
  return ops.cat(tensors, math.min(tensors[1]:dim(), 2))
end)
define("vstack", "tensors", function(tensors)
  return tensors[1]:dim() == 1 and T.stack(tensors) or ops.cat(tensors)
end)
define("broadcast_tensors", "tensors", function(tensors)
  local shape = core.get_shape(tensors[1])
  for _, tensor in ipairs(tensors) do
    shape = broadcast_shape("broadcast_tensors", ops.full({}, 0):expand(shape), tensor)
  end
  return arrays.map(tensors, function(tensor)
    return ops.expand(tensor, shape)
  end)
end)
define("diag", "self diagonal=0", T)
define("meshgrid", "tensors indexing", function(tensors, indexing)
  local grids = { T.meshgrid(tensors, { indexing = indexing or "ij" }) }
  return is_list(grids[1]) and grids[1] or grids
end)

---Returns the 0-based start and the length of a Python slice with a positive step.
---@param size integer
---@param start integer?
---@param stop integer?
---@return integer start
---@return integer length before the step is applied
local function clamp_range(size, start, stop)
  local function clamp_index(index)
    index = core.is_tensor(index) and index:item() or index
    return index < 0 and math.max(index + size, 0) or math.min(index, size)
  end
  start = clamp_index(start or 0)
  return start, math.max(clamp_index(stop or size) - start, 0)
end

---@param list any[]
---@param start integer?
---@param stop integer?
---@param step integer
---@return any[]
local function slice_list(list, start, stop, step)
  local result, first, length = {}, clamp_range(#list, start, stop)
  local last = first + length - 1
  if step < 0 then
    first = start and math.min(start < 0 and start + #list or start, #list - 1) or #list - 1
    last = stop and math.max(stop < 0 and stop + #list or stop, -1) + 1 or 0
  end
  for index = first, last, step do
    result[#result + 1] = list[index + 1]
  end
  return result
end

---@param input shears.Tensor
---@param dim integer from 1
---@param start integer?
---@param stop integer?
---@param step integer
---@return shears.Tensor
local function slice_tensor(input, dim, start, stop, step)
  local size = input:size(dim)
  local first, length = clamp_range(size, start, stop)
  if length == size and step == 1 then
    return input
  elseif length == 0 then
    return ops.narrow(input, dim, 1, 0)
  end
  return step == 1 and ops.narrow(input, dim, first + 1, length)
    or ops.slice(input, dim, first + 1, first + length, step)
end

define("slice", "input dim start end step=1", function(input, dim, start, stop, step)
  if is_list(input) then -- this overload has no dimension, so its start has been converted as one
    return slice_list(input, dim and (dim > 0 and dim - 1 or dim), start, stop or 1)
  end
  return slice_tensor(input, dim or 1, start, stop, step)
end, VIEW)
define("slice_scatter", "self src dim=0 start end step=1", function(input, source, ...)
  local result = input:clone()
  slice_tensor(result, ...):copy_(source)
  return result
end)
define("narrow", "self dim start length", function(input, dim, start, length)
  start = start < 0 and start + input:size(dim) or start
  return ops.narrow(input, dim, start + 1, length)
end, VIEW)

---@param input shears.Tensor
---@param dim integer from 1
---@param index integer from 0
---@return shears.Tensor
local function select_index(input, dim, index)
  return ops.select(input, dim, index < 0 and index or index + 1)
end

define("select", "self dim index", select_index, VIEW)
define("select_scatter", "self src dim index", function(input, source, ...)
  local result = input:clone()
  select_index(result, ...):copy_(source)
  return result
end)

define("pad", "self pad mode value", function(input, amounts, mode, value)
  return ops.pad(input, amounts, mode or "constant", value)
end)
define("constant_pad_nd", "self pad value=0", function(input, amounts, value)
  return ops.pad(input, amounts, "constant", value)
end)
for prefix, mode in pairs { reflection = "reflect", replication = "replicate" } do
  define(("#_pad1d #_pad2d #_pad3d"):gsub("#", prefix), "self padding", function(input, amounts)
    return ops.pad(input, amounts, mode)
  end)
end

define("pixel_shuffle", "self upscale_factor", function(input, factor)
  local blocks = input:unflatten(-3, { -1, factor, factor }) -- [..., C, r, r, H, W]
  return blocks:movedim(-3, -1):movedim(-4, -3):flatten(-2):flatten(-3, -2)
end)
define("pixel_unshuffle", "self downscale_factor", function(input, factor)
  local blocks = input:unflatten(-1, { -1, factor }):unflatten(-3, { -1, factor }) -- [..., C, H, r, W, r]
  return blocks:movedim(-3, -4):movedim(-1, -3):flatten(-5, -3)
end)
define("channel_shuffle", "self groups", function(input, groups)
  return input:unflatten(2, { groups, -1 }):transpose(2, 3):flatten(2, 3)
end)
