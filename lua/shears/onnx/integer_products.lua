-- The form in which dynamic quantization writes a layer: MatMulInteger or ConvInteger, a Cast to float, and a Mul
-- by the scales. Import merges it into one node, which expands to a float layer; export splits a MatMul again.
local core = require "shears.core"
local maps = require "shears.base.maps"
local tensors = require "shears.onnx.tensors"
local topological_sort = require "shears.onnx.topological_sort"

local integer_products = {}

local UNIT_SCALE = "\0unit scale"

---Returns a function that finds the node that computes a value, if it has the given op_type.
---@param nodes table[] NodeProtos
---@return fun(name: string?, op_type: string): table?
local function index_producers(nodes)
  local producers = {}
  for _, node in ipairs(nodes) do
    for _, name in ipairs(node.output) do
      producers[name] = name ~= "" and node or nil
    end
  end
  return function(name, op_type)
    local node = producers[name]
    return node and node.op_type == op_type and (node.domain or "") == "" and node or nil
  end
end

---@param node table a NodeProto
---@param name string
---@return integer?
local function get_integer(node, name)
  for _, attribute in ipairs(node.attribute) do
    if attribute.name == name then
      return attribute.i or 0
    end
  end
end

---Replaces the last node of each such form by its product, with the two scales as inputs 5 and 6.
---@param nodes table[] NodeProtos; entries are replaced
---@param scope table<string, any> the initializers
---@return boolean is_changed
function integer_products.merge_scales(nodes, scope)
  local find_producer, is_changed = index_producers(nodes), false
  local function get_size(name)
    return core.is_tensor(scope[name]) and scope[name]:dim() <= 1 and scope[name]:numel() or nil
  end
  local function is_scalar(name)
    local quantizer = find_producer(name, "DynamicQuantizeLinear")
    return get_size(name) == 1 or quantizer ~= nil and quantizer.output[1] ~= name
  end
  local function find_product(cast)
    local source = cast and get_integer(cast, "to") == tensors.CODES.float32 and cast.input[1] or nil
    local product = find_producer(source, "MatMulInteger") or find_producer(source, "ConvInteger")
    local zero_point = product and product.input[3] or ""
    return product
      and core.is_tensor(scope[product.input[2]])
      and (zero_point == "" or is_scalar(zero_point))
      and product
  end
  local function replace_node(index, product, input_scale, weight_scale)
    local input = product.input
    input = { input[1], input[2], input[3] or "", input[4] or "", input_scale, weight_scale }
    nodes[index], is_changed = maps.union { product, { input = input, output = nodes[index].output } }, true
    scope[UNIT_SCALE] = core.ops.full({}, 1.0)
  end
  local function merge_factor(index, product, factor)
    local is_matrix = product.op_type == "MatMulInteger"
    local column_count = is_matrix and scope[product.input[2]].shape[-1] or 1
    local split = find_producer(factor, "Mul")
    for _, factors in ipairs { { factor, UNIT_SCALE }, split and split.input } do
      for position = 1, 2 do
        local input_scale, weight_scale = factors[position], factors[3 - position]
        local size = get_size(weight_scale)
        if is_scalar(input_scale) and (size == 1 or size == column_count) then
          return replace_node(index, product, input_scale, weight_scale)
        end
      end
    end
  end
  for index, node in ipairs(nodes) do
    local product = find_product(find_producer(node.output[1], "Cast"))
    if product then
      replace_node(index, product, UNIT_SCALE, UNIT_SCALE)
    elseif is_changed and find_producer(node.output[1], "Mul") then
      for position = 1, 2 do
        product = find_product(find_producer(node.input[position], "Cast"))
        if product then
          merge_factor(index, product, node.input[3 - position])
        end
      end
    end
  end
  return is_changed
end

---Rewrites each MatMul of a dynamically quantized input by a quantized weight as MatMulInteger, which ONNX
---Runtime runs on its integer kernels.
---@param writer shears.onnx.Writer
---@param outputs string[] of the graph
function integer_products.split_scales(writer, outputs)
  local nodes, find_producer, initializers = writer.nodes, index_producers(writer.nodes), {}
  for _, initializer in ipairs(writer.initializers) do
    initializers[initializer.name] = initializer
  end
  local function is_weight(node)
    local levels, scale = initializers[node.input[1]], initializers[node.input[2]]
    return levels
      and #levels.dims == 2
      and tensors.RANGES[tensors.DTYPES[levels.data_type]]
      and scale
      and scale.data_type == tensors.CODES.float32
      and (#scale.dims == 0 or #scale.dims == 1 and get_integer(node, "axis") ~= 0)
  end
  writer.nodes = {}
  for _, node in ipairs(nodes) do
    local is_product = find_producer(node.output[1], "MatMul")
    local x = is_product and find_producer(node.input[1], "DequantizeLinear")
    local weight = is_product and find_producer(node.input[2], "DequantizeLinear")
    local quantizer = x and find_producer(x.input[1], "DynamicQuantizeLinear")
    if x and weight and quantizer and x.input[3] == quantizer.output[3] and is_weight(weight) then
      local product =
        writer:add("MatMulInteger", { x.input[1], weight.input[1], x.input[3], weight.input[3] })
      local cast = writer:add("Cast", { product }, { to = tensors.CODES.float32 })
      writer:add("Mul", { cast, (writer:add("Mul", { x.input[2], weight.input[2] })) })
      writer.nodes[#writer.nodes].output = node.output
    else
      table.insert(writer.nodes, node)
    end
  end
  if #writer.nodes > #nodes then
    writer.nodes = topological_sort.sort({ node = writer.nodes }, outputs)
  end
end

return integer_products
