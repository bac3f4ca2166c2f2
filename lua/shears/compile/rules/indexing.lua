-- Lowers indexing, scatter, padding and sorting operators.
local core = require "shears.core"
local data_movement = require "shears.compile.data_movement"
local opcodes = require "shears.compile.opcodes"
local view = require "shears.compile.view"

---@type table<string, shears.compile.Rule>
local rules = {}

function rules.index_select(program, args)
  return data_movement.index_select(program, args.input, args.dim, args.index)
end

function rules.embedding(program, args)
  return data_movement.index_select(program, args.weight, 1, args.input)
end

---Computes which indices of an `embedding_bag` belong to each bag.
---@param program shears.compile.Program
---@param args table
---@param bags integer
---@return shears.compile.View mask [bags, indices]
local function compute_bag_mask(program, args, bags)
  local count = args.input.shape[1]
  local bounds =
    data_movement.concat(program, { args.offsets, view.constant(core.ops.full({ 1 }, count)) }, 1)
  local positions = view.constant(core.ops.arange(0, count))
  local after_start = program:binary("ge", positions, view.insert(view.narrow(bounds, 1, 1, bags), 2))
  local before_end = program:binary("lt", positions, view.insert(view.narrow(bounds, 1, 2, bags), 2))
  return program:binary("and", after_start, before_end)
end

function rules.embedding_bag(program, args, call)
  local indices, width = args.input, args.weight.shape[2]
  local shape = view.slice(indices.shape)
  shape[#shape + 1] = width
  local rows = program:reshape(data_movement.index_select(program, args.weight, 1, indices), shape)
  if args.per_sample_weights then
    rows = program:binary("mul", rows, view.insert(args.per_sample_weights, #shape))
  end
  local mask = args.offsets and compute_bag_mask(program, args, call.result.shape[1])
  if call.tensors.padding_idx then
    local is_token = program:binary("ne", indices, args.padding_idx % args.weight.shape[1])
    mask = program:binary("and", mask or 1, is_token)
  end
  local is_max = args.mode == "max"
  rows = mask and program:select(view.insert(mask, 3), rows, is_max and -math.huge or 0) or rows
  local result = program:reduce(is_max and "max" or "sum", rows, { 2 })
  if args.mode == "sum" or not mask then
    return args.mode == "mean" and program:binary("div", result, indices.shape[2]) or result
  end
  local sizes = view.insert(program:reduce("sum", mask, { 2 }), 3)
  return program:select(sizes, is_max and result or program:binary("div", result, sizes), 0)
end

function rules.pad(program, args, call)
  local source, before, after = args.input, {}, {}
  for pair = 1, #args.pad // 2 do
    local dim = #source.shape + 1 - pair
    before[dim], after[dim] = args.pad[2 * pair - 1], args.pad[2 * pair]
    if args.mode ~= "constant" and (before[dim] ~= 0 or after[dim] ~= 0) then
      local positions =
        core.ops.pad(core.ops.arange(0, source.shape[dim]), { before[dim], after[dim] }, args.mode)
      source = data_movement.index_select(program, source, dim, view.constant(positions))
    end
  end
  if args.mode ~= "constant" then
    return source
  end
  local value = program:cast(view.from_operand(args.value), "float32", call.result.dtype)
  return data_movement.pad(program, source, before, after, value)
end

---Narrows `source` to the shape of `index`, in all dimensions except `skipped_dim`.
---@param source shears.compile.View
---@param index shears.compile.View
---@param skipped_dim integer?
---@return shears.compile.View
local function narrow_to_index(source, index, skipped_dim)
  for dim, size in ipairs(index.shape) do
    source = dim ~= skipped_dim and view.narrow(source, dim, 1, size) or source
  end
  return source
end

function rules.gather(program, args)
  return data_movement.gather(
    program,
    narrow_to_index(args.input, args.index, args.dim),
    args.dim,
    args.index
  )
end

for _, name in ipairs(opcodes.scatter.kinds) do
  rules[name] = function(program, args, call)
    local output, source =
      program:copy(view.allocate(args.input.shape), args.input), view.from_operand(args.src)
    output.buffer.is_mutated = true
    local dtype = core.is_tensor(call.tensors.src) and call.tensors.src.dtype or "float32"
    source = program:cast(source, dtype, call.result.dtype)
    source = #source.shape == 0 and view.expand(source, args.index.shape)
      or narrow_to_index(source, args.index)
    program:emit {
      opcode = "scatter",
      kind = name,
      output = view.move_last(narrow_to_index(output, args.index, args.dim), { args.dim }),
      indices = view.move_last(args.index, { args.dim }),
      input = view.move_last(source, { args.dim }),
    }
    return output
  end
end

function rules.argsort(program, args)
  return data_movement.argsort(
    program,
    args.input,
    args.dim,
    args.input.shape[args.dim] or 1,
    args.descending
  )
end

function rules.argtopk(program, args)
  return data_movement.argsort(program, args.input, args.dim, args.k, args.largest)
end

function rules.one_hot(program, args)
  if args.num_classes < 0 then
    return nil, "without num_classes, its size depends on the input"
  end
  local classes = view.constant(core.ops.arange(0, args.num_classes))
  -- The lookup makes the plan fail on an index that is out of range.
  return program:binary(
    "eq",
    view.insert(data_movement.index_select(program, classes, 1, args.input), 2),
    classes
  )
end

return rules
