-- Builds seeded random ONNX graphs around one operator. Sizes are 1 to 3, so that a wrong axis often still has a
-- valid shape.
local arrays = require "shears.base.arrays"
local elementwise_operators = require "shears.onnx.operators.elementwise"
local maps = require "shears.base.maps"
local onnx_files = require "onnx_files"
local sh = require "shears"

local random_graphs = {}

random_graphs.IS_RANDOM = arrays.to_set {
  "Bernoulli",
  "Dropout",
  "Multinomial",
  "RandomNormal",
  "RandomNormalLike",
  "RandomUniform",
  "RandomUniformLike",
}

local INPUT_SIZE = 12

local function draw(low, high)
  return sh.randint(low, high + 1, { 1 }):item()
end

local function draw_boolean()
  return draw(0, 1) == 1
end

local function draw_list(count, low, high)
  return count > 0 and sh.randint(low, high + 1, { count }):tolist() or {}
end

local function draw_shape(min_rank, max_rank)
  return draw_list(draw(min_rank, max_rank or 4), 1, 3)
end

---Returns an axis, which may be negative, and its 1-based dimension.
local function draw_axis(rank)
  local axis = draw(-rank, rank - 1)
  return axis, axis % rank + 1
end

local function draw_axes(rank, count)
  return sh.randperm(rank):narrow(1, 1, count or draw(1, rank)):tolist()
end

---Returns a shape that broadcasts to `shape`.
local function draw_broadcast_shape(shape)
  local result = { table.unpack(shape, draw(1, #shape + 1)) }
  for dim, size in ipairs(result) do
    result[dim] = draw(1, 3) == 1 and 1 or size
  end
  return result
end

local function replace_size(shape, dim, size)
  local result = { table.unpack(shape) }
  result[dim] = size
  return result
end

local Builder = {}
Builder.__index = Builder

function Builder:create_name()
  self.name_count = self.name_count + 1
  return "v" .. self.name_count
end

function Builder:add_constant(tensor)
  local name = self:create_name()
  self.weights[name] = tensor
  return name
end

function Builder:add_integers(list)
  return self:add_constant(onnx_files.make_int64(list))
end

function Builder:add_weight(shape)
  return self:add_constant(sh.rand(shape) + 0.5)
end

---Adds a node, and returns the names of its outputs, separated by spaces.
function Builder:add(op_type, inputs, attributes, output_count)
  local outputs = {}
  for index = 1, output_count or 1 do
    outputs[index] = self:create_name()
  end
  local names, domain, name = table.concat(outputs, " "), op_type:match "^(.*)%.(.*)$"
  table.insert(
    self.nodes,
    maps.merge({ name or op_type, table.concat(inputs, " "), names, domain }, attributes or {})
  )
  return names
end

---Returns a value of `shape` that depends on the input. The last node determines the layout of its batch.
function Builder:add_value(shape)
  local indices = sh.randint(0, INPUT_SIZE, shape)
  local name = self:add("Gather", { "x", self:add_constant(indices) })
  return draw_boolean() and name or self:add("Reshape", { name, self:add_integers(shape) })
end

---Returns a value that depends on the input, or a constant.
function Builder:add_operand(shape)
  return draw(1, 3) == 1 and self:add_weight(shape) or self:add_value(shape)
end

---Returns indices from -1 to `size` - 1, which may depend on the input.
function Builder:add_indices(shape, size)
  if draw_boolean() then
    return self:add_constant(sh.randint(-1, size, shape))
  end
  local scores = self:add_value(replace_size(shape, #shape + 1, size))
  return self:add(
    "Sub",
    { self:add("ArgMax", { scores }, { axis = -1, keepdims = 0 }), self:add_integers(draw(0, 1)) }
  )
end

function Builder:add_condition(shape)
  return self:add("Greater", { self:add_value(shape), self:add_constant(sh.tensor(0)) })
end

---By operator: returns the inputs, the attributes and the output count of a node.
local GENERATORS = {}

local function define(names, generate)
  for name in names:gmatch "%S+" do
    GENERATORS[name] = generate
  end
end

for name, definition in pairs(elementwise_operators) do
  define(name, function(b)
    local shape, inputs = draw_shape(0), {}
    for position = 1, math.min(definition.inputs[2], 3) do
      local is_logical = name == "And" or name == "Or" or name == "Xor" or (name == "Where" and position == 1)
      inputs[position] = (is_logical and b.add_condition or b.add_operand)(b, draw_broadcast_shape(shape))
    end
    return inputs, { to = name == "Cast" and 6 or nil }
  end)
end

local function define_axis_operator(names, attributes, output_count)
  define(names, function(b)
    local shape = draw_shape(1)
    return { b:add_value(shape) }, maps.merge({ axis = draw_axis(#shape) }, attributes()), output_count
  end)
end

define_axis_operator("Softmax LogSoftmax Hardmax LpNormalization Flatten", function()
  return {}
end)
define_axis_operator("ArgMax ArgMin", function()
  return { keepdims = draw(0, 1), select_last_index = draw(0, 1) }
end)
define_axis_operator("TopK", function()
  return { k = 1, largest = draw(0, 1) }
end, 2)

define("Split", function(b)
  local shape = draw_shape(1)
  local axis, dim = draw_axis(#shape)
  return { b:add_value(replace_size(shape, dim, 3)), b:add_integers { 2, 1 } }, { axis = axis }, 2
end)

local REDUCTIONS = "Sum Prod Max Min Mean L1 L2 SumSquare LogSum LogSumExp"
define(REDUCTIONS:gsub("%S+", "Reduce%0") .. "", function(b)
  local shape = draw_shape(0)
  local axes = shape[1] and draw(1, 3) > 1 and b:add_integers(draw_axes(#shape)) or nil
  return { b:add_value(shape), axes }, { keepdims = draw(0, 1), noop_with_empty_axes = draw(0, 1) }
end)

define("CumSum CumProd", function(b)
  local shape = draw_shape(1)
  return { b:add_value(shape), b:add_integers((draw_axis(#shape))) }, {
    exclusive = draw(0, 1),
    reverse = draw(0, 1),
  }
end)

define("MeanVarianceNormalization", function(b)
  local shape = draw_list(draw(1, 3), 4, 5)
  return { b:add_value(shape) }, { axes = draw_axes(#shape), epsilon = 0.5 }
end)

define("LayerNormalization RMSNormalization SimplifiedLayerNormalization", function(b)
  local shape = draw_shape(1)
  local axis, dim = draw_axis(#shape)
  return { b:add_value(shape), b:add_weight { table.unpack(shape, dim) } }, { axis = axis, epsilon = 0.5 }
end)

define("BatchNormalization InstanceNormalization GroupNormalization", function(b, op_type)
  local inputs = { b:add_value { draw(1, 3), 2, 3 } }
  for position = 2, op_type == "BatchNormalization" and 5 or 3 do
    inputs[position] = b:add_weight { 2 }
  end
  return inputs, { epsilon = 0.5, num_groups = op_type == "GroupNormalization" and 1 or nil }
end)

local function define_image_operator(names, attributes)
  define(names, function(b, op_type)
    local x = b:add_value { draw(1, 3), 4, 2, 4 }
    return { x, op_type:find "^Conv" and b:add_weight { 4, 4, 1, 2 } or nil }, attributes
  end)
end

define_image_operator("Conv ConvTranspose MaxPool AveragePool LpPool", { kernel_shape = { 1, 2 } })
define_image_operator("GlobalAveragePool GlobalMaxPool GlobalLpPool", {})
define_image_operator("DepthToSpace SpaceToDepth", { blocksize = 2 })
define_image_operator("LRN", { size = 3, alpha = 0.5 })

define("STFT", function(b)
  return { b:add_value { draw(1, 3), 6, draw(1, 2) }, b:add_integers(2), b:add_weight { 4 } }, { onesided = 0 }
end)

define("DynamicQuantizeLinear", function(b)
  return { b:add_value(draw_shape(0)) }, {}, 3
end)

local QUANTIZERS =
  "QuantizeLinear DequantizeLinear com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear"
define(QUANTIZERS, function(b)
  local shape = draw_shape(1)
  local axis, dim = draw_axis(#shape)
  return { b:add_value(shape), draw_boolean() and b:add_operand {} or b:add_weight { shape[dim] } }, {
    axis = axis,
  }
end)

define("Reshape", function(b)
  local shape = draw_shape(1)
  local sizes = sh.tensor(shape, "int64"):index_select(1, sh.randperm(#shape)):tolist()
  sizes[draw(1, #sizes + 1)] = -1
  sizes[1] = sizes[1] == shape[1] and 0 or sizes[1]
  return { b:add_value(shape), b:add_integers(sizes) }
end)

define("Squeeze", function(b)
  local shape = draw_shape(1)
  local axis, dim = draw_axis(#shape)
  return { b:add_value(replace_size(shape, dim, 1)), draw_boolean() and b:add_integers { axis } or nil }
end)

define("Unsqueeze", function(b)
  local shape = draw_shape(0, 3)
  return { b:add_value(shape), b:add_integers(draw_axes(#shape + 2, 2)) }
end)

define("Transpose", function(b)
  local shape = draw_shape(1)
  return { b:add_value(shape) }, { perm = draw(1, 4) > 1 and draw_axes(#shape, #shape) or nil }
end)

define("Expand", function(b)
  local shape = draw_shape(0)
  return { b:add_value(draw_broadcast_shape(shape)), b:add_integers(draw_broadcast_shape(shape)) }
end)

define("Tile", function(b)
  local shape = draw_shape(1, 3)
  return { b:add_value(shape), b:add_integers(draw_list(#shape, 1, 2)) }
end)

define("Trilu", function(b)
  return { b:add_value(draw_shape(2)), b:add_integers(draw(-1, 1)) }, { upper = draw(0, 1) }
end)

define("Concat", function(b)
  local shape = draw_shape(1)
  local axis, dim = draw_axis(#shape)
  return { b:add_operand(replace_size(shape, dim, draw(1, 3))), b:add_operand(shape) }, { axis = axis }
end)

define("Slice", function(b)
  local shape = draw_shape(1)
  local is_reversed, axis = draw_boolean(), draw_axis(#shape)
  local bounds = is_reversed and { -1, -3, axis, -1 } or { -2, 9, axis, draw(1, 2) }
  local inputs = { b:add_value(shape) }
  for index = 1, is_reversed and 4 or draw(2, 4) do
    inputs[index + 1] = b:add_integers { bounds[index] }
  end
  return inputs
end)

define("Pad", function(b)
  local shape = draw_shape(1)
  local axes = draw_boolean() and draw_axes(#shape)
  local pads = b:add_integers(draw_list(2 * #(axes or shape), 0, 1))
  local mode = ({ "constant", "reflect", "edge", "wrap" })[draw(1, 4)]
  return { b:add_value(shape), pads, "_", axes and b:add_integers(axes) or "_" }, { mode = mode }
end)

define("Resize Upsample", function(b)
  local shape = draw_shape(1, 3)
  local sizes = b:add_integers(draw_list(#shape, 1, 4))
  local scales = b:add_constant(sh.tensor(draw_list(#shape, 1, 2)))
  local x = b:add_value(shape)
  return draw_boolean() and { x, "_", scales } or { x, "_", "_", sizes }, { mode = "linear" }
end)

define("Gather", function(b)
  local shape = draw_shape(1, 3)
  local axis, dim = draw_axis(#shape)
  return { b:add_operand(shape), b:add_indices(draw_shape(0, 2), shape[dim]) }, { axis = axis }
end)

define("GatherElements ScatterElements Scatter", function(b, op_type)
  local shape = draw_shape(1, 3)
  local axis, dim = draw_axis(#shape)
  local inputs = { b:add_operand(shape), b:add_indices(shape, shape[dim]) }
  if op_type == "GatherElements" then
    return inputs, { axis = axis }
  end
  return { inputs[1], inputs[2], b:add_operand(shape) }, { axis = axis, reduction = "add" }
end)

define("GatherND", function(b)
  return { b:add_operand { 2, 2, 2, 3 }, b:add_indices({ 2, 3, draw(1, 2) }, 2) }, { batch_dims = draw(0, 1) }
end)

define("ScatterND", function(b)
  local inputs = { b:add_operand { 2, 2, 3 }, b:add_integers { { 1, 0 }, { 0, 1 } }, b:add_operand { 2, 3 } }
  return inputs, { reduction = draw_boolean() and "add" or "none" }
end)

define("OneHot", function(b)
  local shape = draw_shape(0, 2)
  return { b:add_indices(shape, 3), b:add_integers(3), b:add_weight { 2 } }, { axis = draw_axis(#shape + 1) }
end)

define("MatMul", function(b)
  local leading, depth, shapes = draw_shape(0, 2), draw(1, 3), {}
  for side, matrix in ipairs { { draw(1, 3), depth }, { depth, draw(1, 3) } } do
    shapes[side] = draw(1, 4) == 1 and { depth } or arrays.extend(draw_broadcast_shape(leading), matrix)
  end
  return { b:add_operand(shapes[1]), b:add_operand(shapes[2]) }
end)

define("Gemm", function(b)
  local rows, depth, columns = table.unpack(draw_list(3, 1, 3))
  local a = { transA = draw(0, 1), transB = draw(0, 1), beta = draw(0, 2) * 0.5 }
  return {
    b:add_operand(a.transA == 0 and { rows, depth } or { depth, rows }),
    b:add_operand(a.transB == 0 and { depth, columns } or { columns, depth }),
    b:add_operand(draw_broadcast_shape { rows, columns }),
  },
    a
end)

define("Einsum", function(b)
  local equation = ({ "ij,jk->ki", "Zj,Zj->", "...j,kj->...k" })[draw(1, 3)]
  return { b:add_operand { 2, 2 }, b:add_operand { 2, 2 } }, { equation = equation }
end)

define("Attention", function(b)
  local size = draw(1, 2)
  local inputs =
    { b:add_operand { size, 2, 3, 2 }, b:add_operand { size, 1, 2, 2 }, b:add_value { size, 1, 2, 3 } }
  inputs[4] = b:add_operand(arrays.extend(draw_broadcast_shape { size, 2, 3 }, { 2 }))
  return inputs
end)

define("TensorScatter", function(b)
  local size = draw(1, 2)
  return { b:add_operand { size, 3, 2 }, b:add_value { size, 2, 2 }, b:add_indices({ size }, 3) }, {
    mode = "circular",
  }
end)

define("RotaryEmbedding com.microsoft.RotaryEmbedding", function(b, op_type)
  local size = draw(1, 2)
  local inputs = { b:add_value { size, 2, 3, 4 }, b:add_weight { 3, 2 }, b:add_weight { 3, 2 } }
  table.insert(
    inputs,
    op_type == "RotaryEmbedding" and 4 or 2,
    b:add("Abs", { b:add_indices({ size, 3 }, 3) })
  )
  return inputs, { interleaved = draw(0, 1) }
end)

define("com.microsoft.MultiHeadAttention", function(b)
  local size = draw(1, 2)
  local inputs = { b:add_value { size, 3, 4 }, b:add_operand { size, 2, 4 }, b:add_operand { size, 2, 4 } }
  inputs[4], inputs[5], inputs[6] = b:add_weight { 12 }, "_", b:add_operand { draw(1, size), 2, 3, 2 }
  return inputs, { num_heads = 2 }
end)

define("com.microsoft.GroupQueryAttention", function(b)
  local size = draw(1, 2)
  local inputs = { b:add_value { size, 1, 8 }, "_", "_", b:add_operand { size, 1, 3, 2 } }
  inputs[5], inputs[6], inputs[7] = inputs[4], b:add_indices({ size }, 3), b:add_integers(3)
  return inputs, { num_heads = 2, kv_num_heads = 1 }, 3
end)

define("com.microsoft.FusedMatMul", function(b)
  return { b:add_operand { 2, 3 }, b:add_value { draw(1, 3), 2, 2 } }, {
    transA = 1,
    transB = draw(0, 1),
    alpha = 0.5,
  }
end)

define("LSTM GRU RNN", function(b, op_type)
  local gates, size, layout, directions =
    ({ LSTM = 4, GRU = 3, RNN = 1 })[op_type], draw(1, 2), draw(0, 1), draw(1, 2)
  local state_shape = layout == 0 and { directions, size, 2 } or { size, directions, 2 }
  local inputs = {
    b:add_operand(layout == 0 and { 3, size, 2 } or { size, 3, 2 }),
    b:add_weight { directions, 2 * gates, 2 },
    b:add_weight { directions, 2 * gates, 2 },
    "_",
    draw_boolean() and b:add_integers(draw_list(size, 1, 3)) or "_",
    b:add_operand(state_shape),
    op_type == "LSTM" and b:add_operand(state_shape) or nil,
  }
  return inputs, { layout = layout, direction = directions == 2 and "bidirectional" or "forward" }, 2
end)

---Returns the bytes of a graph whose outputs are those of one `op_type` node, and the shape of its input.
function random_graphs.create(seed, op_type)
  sh.manual_seed(seed)
  local builder = setmetatable({ nodes = {}, weights = {}, name_count = 0 }, Builder)
  local outputs = builder:add(op_type, assert(GENERATORS[op_type], "no generator")(builder, op_type))
  local graph = onnx_files.make_graph({ { "x", { INPUT_SIZE } } }, builder.nodes, builder.weights, outputs)
  return onnx_files.encode_model(graph, 23), { INPUT_SIZE }
end

return random_graphs
