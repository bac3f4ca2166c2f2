-- `t[key]` and `t[key] = value`. A key is a position; an array with, per dimension, a position or a range
-- `{first, last, step}` (`{}` for all); a bool tensor; or a tensor of indices into the first dimension.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"

local ops = core.ops
local subscripts = {}

---@param t shears.Tensor
---@param key any
---@return shears.Tensor
local function select_view(t, key)
  if type(key) == "number" then
    return ops.select(t, 1, key)
  elseif not arguments.is_array(key) then
    errors.raise_expected("index", "a position, an array of positions and ranges, or a tensor", key)
  elseif #key > core.get_rank(t) then
    errors.fail("index: expected at most %d entries for shape %s, got %d", core.get_rank(t), t.shape, #key)
  end
  local dim = 1
  for _, entry in ipairs(key) do
    if type(entry) == "table" then
      t, dim = ops.slice(t, dim, table.unpack(entry)), dim + 1
    else
      t = ops.select(t, dim, entry)
    end
  end
  return t
end

---Flattens the leading dimensions that `key` selects from, and converts `key` to indices into that dimension.
---@param t shears.Tensor
---@param key shears.Tensor
---@return shears.Tensor rows, shears.Tensor indices
local function to_rows(t, key)
  if key.dtype ~= "bool" then
    return t, key
  end
  if key:dim() == 0 or key.shape ~= table.move(t.shape, 1, key:dim(), 1, {}) then
    errors.raise_expected("index", ("a mask that matches the first dimensions of %s"):format(t.shape), key)
  end
  return t:flatten(1, key:dim()), key:flatten():nonzero():flatten()
end

---@param rows shears.Tensor
---@param indices shears.Tensor
---@return integer[]
local function get_selection_shape(rows, indices)
  return table.move(rows.shape, 2, rows:dim(), indices:dim() + 1, core.get_shape(indices))
end

---@param t shears.Tensor
---@param key any
---@return shears.Tensor
function subscripts.get(t, key)
  if not core.is_tensor(key) then
    return select_view(t, key)
  end
  local rows, indices = to_rows(t, key)
  local selection = rows:index_select(1, indices:flatten())
  return indices:dim() == 1 and selection or selection:reshape(get_selection_shape(rows, indices))
end

---@param t shears.Tensor
---@param key any
---@param value any a tensor, a number or nested arrays, broadcast to the selection
function subscripts.set(t, key, value)
  if arguments.is_plain_table(value) then
    value = core.from_list(value, t.dtype)
  end
  if not core.is_tensor(key) then
    ops.copy_(select_view(t, key), value)
    return
  end
  local rows, indices = to_rows(t, key)
  local source = ops.copy(ops.full(get_selection_shape(rows, indices), 0, t.dtype), value)
  indices = indices:flatten()
  source = source:reshape(get_selection_shape(rows, indices))
  ops.copy_(t, rows:index_copy(1, indices, source):reshape(t.shape))
end

return subscripts
