-- Emits the instructions that concatenate, pad, sort and gather elements.
local arrays = require "shears.base.arrays"
local view = require "shears.compile.view"

local data_movement = {}

---@param program shears.compile.Program
---@param parts shears.compile.View[]
---@param dim integer
---@return shears.compile.View
function data_movement.concat(program, parts, dim)
  local nonempty_parts, size = {}, 0
  for _, part in ipairs(parts) do
    if arrays.product(part.shape) > 0 then
      nonempty_parts[#nonempty_parts + 1], size = part, size + part.shape[dim]
    end
  end
  if #nonempty_parts == 1 then
    return nonempty_parts[1]
  end
  local shape, start = view.slice(nonempty_parts[1].shape), 1
  shape[dim] = size
  local output = view.allocate(shape)
  for _, part in ipairs(nonempty_parts) do
    local target = view.narrow(output, dim, start, part.shape[dim])
    program:elementwise { opcode = "copy", output = target, input = part, is_part = true }
    start = start + part.shape[dim]
  end
  return output
end

---Pads `source` with `value`. A negative amount crops instead.
---@param program shears.compile.Program
---@param source shears.compile.View
---@param before table<integer, integer> by dimension
---@param after table<integer, integer>
---@param value shears.compile.Operand
---@return shears.compile.View
function data_movement.pad(program, source, before, after, value)
  local shape = view.slice(source.shape)
  for dim, size in ipairs(source.shape) do
    local first, last = before[dim] or 0, after[dim] or 0
    shape[dim] = size + first + last
    local length = math.max(size + math.min(first, 0) + math.min(last, 0), 0)
    source = view.narrow(source, dim, 1 + math.max(-first, 0), length)
  end
  if arrays.product(shape) == arrays.product(source.shape) then
    return source
  end
  local output = program:copy(view.allocate(shape), value)
  local interior = output
  for dim, size in ipairs(source.shape) do
    interior = view.narrow(interior, dim, 1 + math.max(before[dim] or 0, 0), size)
  end
  program:copy(interior, source)
  return output
end

---Returns the indices of the first `count` elements along `dim`, in sorted order.
---@param program shears.compile.Program
---@param input shears.compile.View
---@param dim integer
---@param count integer
---@param descending boolean
---@return shears.compile.View
function data_movement.argsort(program, input, dim, count, descending)
  local shape = view.slice(input.shape)
  shape[dim] = count
  local output = view.allocate(shape)
  program:emit {
    opcode = "sort",
    kind = descending and "sort_descending" or "sort",
    output = view.move_last(output, { dim }),
    input = program:flatten_to_last(input, { dim }),
  }
  return output
end

---`indices` has the result's shape, and `source` differs from it only in `dim`.
---@param program shears.compile.Program
---@param source shears.compile.View
---@param dim integer
---@param indices shears.compile.View
---@return shears.compile.View
function data_movement.gather(program, source, dim, indices)
  local output = view.allocate(indices.shape)
  local dims = { dim, math.max(#indices.shape, dim + 1) }
  program:emit {
    opcode = "gather",
    output = view.move_last(output, dims),
    indices = view.move_last(indices, dims),
    input = view.move_last(source, dims),
  }
  return output
end

---Selects one slice along `dim` for each element of `indices`.
---@param program shears.compile.Program
---@param source shears.compile.View
---@param dim integer
---@param indices shears.compile.View
---@return shears.compile.View
function data_movement.index_select(program, source, dim, indices)
  source = #source.shape == 0 and view.insert(source, 1) or source
  local scalar_index = view.get_scalar(indices)
  if scalar_index then
    return view.narrow(source, dim, math.tointeger(scalar_index) + 1, 1)
  end
  local index_view = program:reshape(indices, { arrays.product(indices.shape) })
  for other, size in ipairs(source.shape) do
    index_view = other ~= dim and view.insert(index_view, other, size) or index_view
  end
  return data_movement.gather(program, source, dim, index_view)
end

return data_movement
