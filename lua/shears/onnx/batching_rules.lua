-- The batching rule of each ONNX operator: how one call computes all rows. A rule depends only on the operator,
-- its axes and the shapes of one row, never on values or on the row count.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local batching = require "shears.import.batching"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local elementwise_operators = require "shears.onnx.operators.elementwise"
local reduction_operators = require "shears.onnx.operators.reductions"

local STACKED, is_batch, to_list = batching.STACKED, batching.is_batch, common.to_list

---One node's call on a batch.
---@class shears.onnx.BatchedCall
---@field callee shears.onnx.Operator
---@field args table the inputs, with their count in `n`; a rule may modify them
---@field row_count integer

---@class shears.onnx.BatchingRule
---@field inputs table<integer, boolean>? the positions that may hold a batch; all by default
---@field run fun(call: shears.onnx.BatchedCall, a: table, ...: any): shears.import.Batch[]? takes the attributes
--- and the inputs; returns nil, with `call` unchanged, to loop over the rows

---@type table<string, shears.onnx.BatchingRule>
local RULES = {}

---@param names string operator names, separated by spaces
---@param positions integer[]?
---@param run function
local function define_rule(names, positions, run)
  for name in names:gmatch "%S+" do
    RULES[name] = { inputs = positions and arrays.to_set(positions), run = run }
  end
end

---Runs the operator with every batch in `layout`, which the results then have too.
---@param call shears.onnx.BatchedCall
---@param layout integer
---@param overrides table? replaces some attributes
---@return shears.import.Batch[]
local function run_in_layout(call, layout, overrides)
  local args, callee = call.args, call.callee
  for position = 1, args.n do
    if is_batch(args[position]) then
      args[position] = args[position]:to_tensor(layout)
    end
  end
  local results ---@type any[]
  if overrides then
    setmetatable(overrides, { __index = callee.attributes })
    results = { assert(callee:get_definition()).run(overrides, table.unpack(args, 1, args.n)) }
  else
    results = { callee(table.unpack(args, 1, args.n)) }
  end
  for index, result in ipairs(results) do
    results[index] = batching.from_tensor(result, layout, call.row_count)
  end
  return results
end

---@param call shears.onnx.BatchedCall
---@param position integer
---@param value any
local function set_input(call, position, value)
  call.args[position], call.args.n = value, math.max(call.args.n, position)
end

---Converts the inputs from `first` to `last` to batches.
---@param call shears.onnx.BatchedCall
---@param first integer
---@param last integer
local function broadcast_inputs(call, first, last)
  for position = first, last do
    call.args[position] = call.args[position] and batching.broadcast(call.args[position], call.row_count)
  end
end

---Stacks a batch, and inserts dimensions so that each row has `rank`. Other values are returned unchanged.
---@param value any
---@param rank integer
---@return any
local function align_rows(value, rank)
  if not is_batch(value) then
    return value
  end
  local tensor = value:to_tensor(STACKED)
  for _ = #value.shape + 1, rank do
    tensor = tensor:unsqueeze(2)
  end
  return tensor
end

---@param value any
---@return integer[] shape of a tensor or of one row; empty for any other value
local function get_shape(value)
  return is_batch(value) and value.shape or core.is_tensor(value) and core.get_shape(value) or {}
end

---Whether `value` still broadcasts correctly if rows of `shape` are concatenated along dimension 1.
---@param value any
---@param shape integer[]
---@return boolean
local function broadcasts_when_concatenated(value, shape)
  if is_batch(value) then
    return #value.shape == #shape and value.shape[1] == shape[1]
  end
  return not core.is_tensor(value) or value:dim() < #shape or (value:dim() == #shape and value:size(1) == 1)
end

---Runs an operator whose inputs broadcast against each other, on stacked rows.
---@param call shears.onnx.BatchedCall
---@return shears.import.Batch[]
local function run_stacked_broadcast(call)
  local args, rank = call.args, 0
  for position = 1, args.n do
    rank = math.max(rank, #get_shape(args[position]))
  end
  for position = 1, args.n do
    args[position] = align_rows(args[position], rank)
  end
  return run_in_layout(call, STACKED)
end

---@param call shears.onnx.BatchedCall
---@return shears.import.Batch[]
local function run_elementwise(call)
  local args, shape = call.args, nil
  for position = 1, args.n do
    if is_batch(args[position]) and args[position].layouts[1] then
      shape = args[position].shape
    end
  end
  for position = 1, args.n do
    if not (shape and broadcasts_when_concatenated(args[position], shape)) then
      return run_stacked_broadcast(call)
    end
  end
  return run_in_layout(call, 1)
end

for name in pairs(elementwise_operators) do
  define_rule(name, nil, run_elementwise)
end

---Counts `axes` from the end, which makes them valid in both layouts.
---@param x shears.import.Batch
---@param axes integer[] the axes that the operator does not treat independently
---@param rank integer? that `axes` refer to; that of `x` by default
---@return integer[] negative_axes
---@return integer layout 1 if `x` is concatenated along a dimension that is not among `axes`
local function convert_axes(x, axes, rank)
  local negative_axes, layout = {}, x.layouts[1] and 1 or STACKED
  rank = rank or #x.shape
  for index, axis in ipairs(axes) do
    local dim = common.to_dim(axis, rank)
    negative_axes[index], layout = dim - 1 - rank, dim == 1 and STACKED or layout
  end
  return negative_axes, layout
end

---@param x shears.import.Batch
---@return integer[]
local function list_axes(x)
  return arrays.range(0, #x.shape - 1)
end

---Runs an operator that works along its `axis` attribute.
---@param call shears.onnx.BatchedCall
---@param a table
---@param x shears.import.Batch
---@return shears.import.Batch[]
local function run_along_axis(call, a, x)
  local axes, layout = convert_axes(x, { a.axis })
  return run_in_layout(call, layout, layout == STACKED and { axis = axes[1] } or nil)
end

---Runs an operator that has an `axes` attribute, which the input at `position` would override.
---@param call shears.onnx.BatchedCall
---@param axes integer[]
---@param position integer
---@param rank integer?
---@return shears.import.Batch[]
local function run_along_axes(call, axes, position, rank)
  local negative_axes, layout = convert_axes(call.args[1], axes, rank)
  call.args[position] = nil
  return run_in_layout(call, layout, { axes = negative_axes })
end

---Runs an operator that treats dimension 1 of its inputs, and of its results, as a batch.
---@param call shears.onnx.BatchedCall
---@param a table
---@param x shears.import.Batch
---@return shears.import.Batch[]?
local function run_concatenated(call, a, x)
  -- The indices of MaxPool count from the start of the whole tensor.
  return #x.shape > 1 and not a.gives_indices and run_in_layout(call, 1) or nil
end

define_rule("Conv ConvTranspose MaxPool AveragePool LpPool STFT", { 1 }, run_concatenated)
define_rule("GlobalAveragePool GlobalMaxPool GlobalLpPool DepthToSpace SpaceToDepth", { 1 }, run_concatenated)
define_rule("BatchNormalization InstanceNormalization GroupNormalization LRN", { 1 }, run_concatenated)
define_rule("Softmax LogSoftmax Hardmax ArgMax ArgMin TopK Split LpNormalization", { 1 }, run_along_axis)

for name in pairs(reduction_operators) do
  define_rule(name:match "^Reduce.*" or "", { 1 }, function(call, a, x, axes)
    axes = to_list(axes) or a.axes or {}
    if not axes[1] and (a.noop_with_empty_axes ~= 0 or #x.shape == 0) then
      return run_in_layout(call, STACKED, { noop_with_empty_axes = 1 })
    end
    return run_along_axes(call, axes[1] and axes or list_axes(x), 2)
  end)
end

define_rule("CumSum CumProd", { 1 }, function(call, _, x, axis)
  local axes, layout = convert_axes(x, { common.to_scalar(axis) })
  call.args[2] = common.to_int64(axes[1])
  return run_in_layout(call, layout)
end)

define_rule("MeanVarianceNormalization", { 1 }, function(call, a, x)
  return x.shape[1] and run_along_axes(call, a.axes[1] and a.axes or list_axes(x), 2)
end)

define_rule(
  "LayerNormalization RMSNormalization SimplifiedLayerNormalization",
  { 1 },
  function(call, a, x, scale, bias)
    local axes, layout = convert_axes(x, { a.axis })
    local scale_shape = arguments.is_module(scale) and scale.normalized_shape or get_shape(scale)
    local is_full_rank = math.max(#scale_shape, #get_shape(bias)) >= #x.shape
    return run_in_layout(call, is_full_rank and STACKED or layout, { axis = axes[1] })
  end
)

define_rule("DynamicQuantizeLinear", nil, function(call)
  return run_in_layout(call, STACKED, { per_row = true })
end)

local QUANTIZERS =
  "QuantizeLinear DequantizeLinear com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear"
define_rule(QUANTIZERS, nil, function(call, a, x, scale, zero_point)
  if is_batch(scale) or is_batch(zero_point) then -- one scale for each row is a scale along the rows
    if #get_shape(scale) > 0 or #get_shape(zero_point) > 0 then
      return nil
    end
    broadcast_inputs(call, 1, 3)
    return run_in_layout(call, STACKED, { axis = 0 })
  end
  if scale:numel() == 1 and (zero_point or scale):numel() == 1 then
    return run_in_layout(call, x.layouts[1] and 1 or STACKED)
  end
  return a.block_size == 0 and run_along_axis(call, a, x) or nil
end)

define_rule("Reshape", { 1 }, function(call, a, x, shape)
  local sizes, known_count = to_list(shape), 1
  for dim, size in ipairs(sizes) do
    sizes[dim] = size == 0 and a.allowzero == 0 and x.shape[dim] or size
    known_count = known_count * math.abs(sizes[dim])
  end
  if known_count == 0 or arrays.product(x.shape) % known_count ~= 0 then
    return nil
  end
  local layout = sizes[1] and 1 or STACKED
  sizes[1] = sizes[1] == -1 and -1 or (sizes[1] or 1) * call.row_count
  return {
    batching.from_tensor(x:to_tensor(x.layouts[1] and 1 or STACKED):reshape(sizes), layout, call.row_count),
  }
end)

define_rule("Flatten", { 1 }, function(call, a, x)
  if a.axis ~= 0 and a.axis ~= -#x.shape then
    return run_in_layout(call, 1)
  end
  local rows = x:to_tensor(STACKED):reshape { call.row_count, arrays.product(x.shape) }
  return { batching.from_tensor(rows, 1, call.row_count) }
end)

define_rule("Squeeze", { 1 }, function(call, a, x, axes)
  axes = to_list(axes) or a.axes or {}
  if not axes[1] then
    axes = {}
    for dim, size in ipairs(x.shape) do
      if size == 1 then
        axes[#axes + 1] = dim - 1
      end
    end
  end
  return axes[1] and run_along_axes(call, axes, 2) or { x }
end)

define_rule("Unsqueeze", { 1 }, function(call, a, x, axes)
  axes = to_list(axes) or a.axes or {}
  return #x.shape + #axes < common.MAX_RANK and run_along_axes(call, axes, 2, #x.shape + #axes) or nil
end)

define_rule("Transpose", { 1 }, function(call, a, x)
  if a.perm and a.perm[1] == 0 and x.layouts[1] then
    return run_in_layout(call, 1)
  end
  local perm = { 0 }
  for dim = 1, #x.shape do
    perm[dim + 1] = a.perm and common.to_dim(a.perm[dim] or #x.shape, #x.shape) or #x.shape + 1 - dim
  end
  return run_in_layout(call, STACKED, { perm = perm })
end)

define_rule("Expand Tile", { 1 }, function(call, _, x, sizes)
  if sizes:numel() >= common.MAX_RANK then
    return nil
  end
  call.args[1] = align_rows(x, sizes:numel()) -- both operators treat omitted leading sizes as 1
  return run_in_layout(call, STACKED)
end)

define_rule("Trilu", { 1 }, function(call, _, x)
  return #x.shape > 1 and run_in_layout(call, STACKED) or nil
end)

define_rule("Concat", nil, function(call, a, ...)
  local first
  for _, input in ipairs { ... } do
    first = first or is_batch(input) and input or nil
  end
  broadcast_inputs(call, 1, call.args.n)
  return run_along_axis(call, a, first)
end)

define_rule("Slice", { 1 }, function(call, a, _, starts, _, axes)
  local count = starts and starts:numel() or #(a.starts or {})
  return run_along_axes(call, to_list(axes) or a.axes or arrays.range(0, count - 1), 4)
end)

define_rule("Pad", { 1 }, function(call, a, x, pads, _, axes)
  pads = to_list(pads) or a.pads or {}
  if not axes and x.layouts[1] and pads[1] == 0 and pads[#x.shape + 1] == 0 then
    return run_in_layout(call, 1)
  end
  local negative_axes, layout = convert_axes(x, to_list(axes) or list_axes(x))
  set_input(call, 4, common.to_int64(negative_axes))
  return run_in_layout(call, layout)
end)

define_rule("Resize Upsample", { 1 }, function(call, a, x)
  local axes, layout = convert_axes(x, a.axes or list_axes(x))
  return run_in_layout(call, layout, { axes = axes })
end)

define_rule("Gather", nil, function(call, a, x, indices)
  if #get_shape(x) + #get_shape(indices) > common.MAX_RANK then
    return nil
  elseif not is_batch(indices) then
    return run_along_axis(call, a, x)
  end
  local dim = arguments.is_module(x) and 1 or common.to_dim(a.axis, #get_shape(x))
  if not is_batch(x) then
    local layout = dim == 1 and indices.shape[1] and 1 or STACKED
    local results = run_in_layout(call, layout)
    return dim == 1 and results
      or { batching.from_tensor(results[1]:to_tensor(STACKED):movedim(dim, 1), STACKED, call.row_count) }
  end
  -- `gather` checks each index against the size of its own row.
  local source, count = x:to_tensor(STACKED), arrays.product(indices.shape)
  local index_shape, result_shape = common.fill_array(source:dim(), 1), core.get_shape(source)
  index_shape[1], index_shape[dim + 1], result_shape[dim + 1] = call.row_count, count, count
  local positions = common.wrap_indices(indices:to_tensor(STACKED), x.shape[dim]):reshape(index_shape)
  local result = source:gather(dim + 1, positions:expand(result_shape))
  result = indices.shape[1] and result:unflatten(dim + 1, indices.shape) or result:squeeze(dim + 1)
  return { batching.from_tensor(result, STACKED, call.row_count) }
end)

define_rule("GatherElements ScatterElements Scatter", nil, function(call, a)
  broadcast_inputs(call, 1, call.args.n)
  return run_in_layout(call, STACKED, { axis = convert_axes(call.args[1], { a.axis })[1] })
end)

define_rule("GatherND", nil, function(call, a, x, indices)
  if #get_shape(x) + #get_shape(indices) > common.MAX_RANK then
    return nil
  end
  broadcast_inputs(call, 1, 2)
  return run_in_layout(call, STACKED, { batch_dims = a.batch_dims + 1 })
end)

-- The indices address leading dimensions, so the rows become the last one.
define_rule("ScatterND", { 1, 3 }, function(call, _, x, indices, updates)
  x = batching.broadcast(x, call.row_count):to_tensor(STACKED):movedim(1, -1)
  updates = batching.broadcast(updates, call.row_count):to_tensor(STACKED):movedim(1, -1)
  return { batching.from_tensor(call.callee(x, indices, updates):movedim(-1, 1), STACKED, call.row_count) }
end)

define_rule("OneHot", { 1 }, function(call, a, indices)
  local axes, layout = convert_axes(indices, { a.axis }, #indices.shape + 1)
  return #indices.shape + 1 < common.MAX_RANK and run_in_layout(call, layout, { axis = axes[1] }) or nil
end)

define_rule("MatMul", nil, function(call, _, left, right)
  local left_rank, right_rank = #get_shape(left), #get_shape(right)
  if not is_batch(right) and right_rank <= 2 then
    return run_in_layout(call, left_rank > 1 and 1 or STACKED)
  elseif arguments.is_module(left) and right_rank == 1 then
    return { batching.from_tensor(left(right:to_tensor(STACKED)), STACKED, call.row_count) }
  elseif arguments.is_module(left) then
    return run_in_layout(call, right_rank > 2 and 1 or STACKED)
  elseif left_rank == right_rank and left_rank > 2 then
    return run_elementwise(call)
  end
  -- A vector is a matrix of one row on the left, and of one column on the right.
  local rank = math.max(left_rank, right_rank, 2)
  if right_rank == 1 then
    right = is_batch(right)
        and batching.from_tensor(right:to_tensor(STACKED):unsqueeze(-1), STACKED, call.row_count)
      or right:unsqueeze(-1)
  end
  left = left_rank == 1 and not is_batch(left) and left:unsqueeze(1) or align_rows(left, rank)
  local product = call.callee(left, align_rows(right, rank))
  product = left_rank == 1 and product:squeeze(-2) or product
  return { batching.from_tensor(right_rank == 1 and product:squeeze(-1) or product, STACKED, call.row_count) }
end)

define_rule("Gemm", nil, function(call, a, left, right, addend)
  if #get_shape(left) ~= 2 or not (arguments.is_module(right) or #get_shape(right) == 2) then
    return nil
  elseif is_batch(left) and not is_batch(right) and a.transA == 0 then
    return broadcasts_when_concatenated(addend, left.shape) and run_in_layout(call, 1)
      or run_stacked_broadcast(call)
  elseif a.beta == 0 then -- the addend is ignored, and may be the only batch
    broadcast_inputs(call, 1, 1)
  end
  return run_stacked_broadcast(call)
end)

define_rule("Einsum", nil, function(call, a)
  local operands, result = a.equation:match "^(.*)%->(.*)$"
  local letter = ("ZYXWVUTSRQPONMLKJIHGFEDCBA"):match("[^" .. a.equation:gsub("%A", "") .. " ]")
  if not (operands and letter) then
    return nil
  end
  local terms = {}
  for term in (operands .. ","):gmatch "(.-)," do
    terms[#terms + 1] = is_batch(call.args[#terms + 1]) and letter .. term or term
  end
  return run_in_layout(
    call,
    STACKED,
    { equation = ("%s->%s%s"):format(table.concat(terms, ","), letter, result) }
  )
end)

---Defines the rule of an operator whose inputs have one batch size in dimension 1, except for some shared ones.
---@param name string
---@param mask_position integer? of an input that broadcasts to 4 dimensions
---@param is_shared (fun(args: table, position: integer): boolean)? whether an input has no such dimension
local function define_batch_major_rule(name, mask_position, is_shared)
  define_rule(name, nil, function(call)
    local args, positions = call.args, {}
    local size, mask = get_shape(args[1])[1], args[mask_position]
    for position = 1, args.n do
      if args[position] and position ~= mask_position then
        local has_batch_dim = not (is_shared and is_shared(args, position))
        if has_batch_dim and (not size or get_shape(args[position])[1] ~= size) then
          return nil
        elseif has_batch_dim then
          table.insert(positions, position)
        elseif is_batch(args[position]) then
          return nil
        end
      end
    end
    for _, position in ipairs(positions) do
      broadcast_inputs(call, position, position)
    end
    if mask_position and not broadcasts_when_concatenated(mask, { size, 1, 1, 1 }) then
      mask = align_rows(batching.broadcast(mask, call.row_count), 4)
      args[mask_position] = mask:expand({ call.row_count, size, table.unpack(mask.shape, 3) }):flatten(1, 2)
    end
    return run_in_layout(call, 1)
  end)
end

define_batch_major_rule("Attention", 4)
define_batch_major_rule "TensorScatter"
define_batch_major_rule("RotaryEmbedding", nil, function(args, position)
  return args[4] ~= nil and (position == 2 or position == 3)
end)
define_batch_major_rule("com.microsoft.RotaryEmbedding", nil, function(args, position)
  return position > 2 or #get_shape(args[position]) < 2
end)
define_batch_major_rule("com.microsoft.MultiHeadAttention", 6, function(_, position)
  return position == 4
end)
define_batch_major_rule("com.microsoft.GroupQueryAttention", 11, function(_, position)
  return position >= 7 and position <= 9
end)

define_rule("com.microsoft.FusedMatMul", nil, function(call, a, left, right)
  local is_stack = a.transBatchA == 0
    and a.transBatchB == 0
    and math.min(#get_shape(left), #get_shape(right)) > 1
  return is_stack and run_stacked_broadcast(call) or nil
end)

define_rule("LSTM GRU RNN", { 1, 5, 6, 7 }, function(call, a)
  local args, dim = call.args, a.layout == 0 and 2 or 1
  for position, layout in pairs { dim, [5] = 1, [6] = dim, [7] = dim } do
    if args[position] and #get_shape(args[position]) < layout then
      return nil
    end
  end
  for _, position in ipairs { 1, 5, 6, 7 } do
    if args[position] then
      args[position] =
        batching.broadcast(args[position], call.row_count):to_tensor(position == 5 and 1 or dim)
    end
  end
  local results = { call.callee(table.unpack(args, 1, args.n)) }
  for index, result in ipairs(results) do
    results[index] = batching.from_tensor(result, index == 1 and a.layout == 0 and 3 or dim, call.row_count)
  end
  return results
end)

define_rule("RandomNormal RandomUniform", {}, function(call, a)
  return run_in_layout(call, STACKED, { shape = { call.row_count, table.unpack(a.shape) } })
end)

-- These are elementwise in the first input, and do not broadcast it against the others.
define_rule("CastLike RandomNormalLike RandomUniformLike Bernoulli Dropout", { 1 }, function(call)
  broadcast_inputs(call, 1, 1)
  return run_in_layout(call, call.args[1].layouts[1] and 1 or STACKED)
end)

define_rule("Multinomial", { 1 }, function(call, a)
  broadcast_inputs(call, 1, 1)
  return run_concatenated(call, a, call.args[1])
end)

return RULES
