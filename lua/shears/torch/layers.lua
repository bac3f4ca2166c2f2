-- Recognizes the operator calls that are built-in layers: those whose weights are the members of one module, under
-- PyTorch's names, and whose other arguments are constant. The rule is the same for scripted, traced and exported code.
local arrays = require "shears.base.arrays"
local maps = require "shears.base.maps"
local nn = require "shears.nn"
local operators = require "shears.torch.operators"
local values = require "shears.torch.values"

local NONE, Member, is_list = values.NONE, values.Member, values.is_list

---@class shears.torch.LayerRule
---@field members table<string, string> the key of the member that each parameter of the operator takes
---@field is_input table<string, boolean> the parameters that are passed to the layer
---@field create fun(args: table, tensors: table<string, shears.Tensor>, type_name: string): shears.Module?
---@field call fun(layer: any, args: table): any
---@field has_matrix boolean? its weight can be pruned

---@class shears.torch.LayerDescription
---@field rule shears.torch.LayerRule
---@field args table<string, any> the constant arguments of the operator
---@field keys string[] of the members that the operator takes
---@field key string equal for equal descriptions

local layers = {}

local WEIGHT_AND_BIAS = { weight = "weight", bias = "bias" }

---@type table<string, shears.torch.LayerRule>
local RULES = {}

---@param names string of the operators
---@param create fun(args: table, tensors: table<string, shears.Tensor>, type_name: string): shears.Module?
---@param fields table the other fields of the rule; by default it has one input, a weight and a bias
local function define_rule(names, create, fields)
  for name in names:gmatch "%S+" do
    RULES[name] = maps.merge({
      members = WEIGHT_AND_BIAS,
      is_input = { input = true },
      create = create,
      call = function(layer, args)
        return layer(args.input)
      end,
    }, fields)
  end
end

define_rule("linear", function(_, tensors)
  return nn.Linear(tensors.weight.shape[2], tensors.weight.shape[1], tensors.bias ~= nil)
end, { has_matrix = true })

---@param is_transposed boolean?
---@return fun(args: table, tensors: table<string, shears.Tensor>): shears.Module
local function create_convolution_rule(is_transposed)
  return function(args, tensors)
    local shape, groups = tensors.weight.shape, args.groups
    local kernel, options = { table.unpack(shape, 3) }, { groups = groups, bias = tensors.bias ~= nil }
    options.stride, options.padding, options.dilation = args.stride, args.padding, args.dilation
    if is_transposed or args.transposed then
      options.output_padding = args.output_padding
      return nn[("ConvTranspose%dd"):format(#kernel)](shape[1], shape[2] * groups, kernel, options)
    end
    return nn[("Conv%dd"):format(#kernel)](shape[2] * groups, shape[1], kernel, options)
  end
end

define_rule(
  "conv1d conv2d conv3d convolution _convolution _convolution_mode",
  create_convolution_rule(),
  { has_matrix = true }
)
define_rule(
  "conv_transpose1d conv_transpose2d conv_transpose3d",
  create_convolution_rule(true),
  { has_matrix = true }
)

---@param args table
---@param tensors table<string, shears.Tensor>
---@param type_name string
---@return shears.Module?
local function create_batch_norm(args, tensors, type_name)
  local class = not args.training and nn["BatchNorm" .. (type_name:match "BatchNorm([123]d)$" or "")]
  return class and class(#tensors.running_mean, args.eps, args.momentum, tensors.weight ~= nil) or nil
end

local STATISTICS = maps.merge({ running_mean = "running_mean", running_var = "running_var" }, WEIGHT_AND_BIAS)
define_rule("batch_norm", create_batch_norm, { members = STATISTICS })
define_rule("_native_batch_norm_legit_no_training", create_batch_norm, {
  members = STATISTICS,
  call = function(layer, args)
    return { layer(args.input), NONE, NONE }
  end,
})

define_rule("layer_norm", function(args, tensors)
  return nn.LayerNorm(args.normalized_shape, args.eps, { bias = tensors.bias ~= nil })
end, {})

define_rule("group_norm", function(args, tensors)
  return nn.GroupNorm(args.num_groups, #tensors.weight, args.eps)
end, {})

define_rule("embedding", function(args, tensors)
  local options = { padding_idx = args.padding_idx >= 0 and args.padding_idx or nil }
  return nn.Embedding(tensors.weight.shape[1], tensors.weight.shape[2], options)
end, {
  members = { weight = "weight" },
  is_input = { indices = true },
  call = function(layer, args)
    return layer(args.indices)
  end,
})

for name, class_name in pairs { lstm = "LSTM", gru = "GRU", rnn_tanh = "RNN", rnn_relu = "RNN" } do
  local nonlinearity, is_input = name:match "^rnn_(.*)", { input = true, hx = true }
  define_rule(name, function(args, tensors)
    local options = { num_layers = args.num_layers, bias = args.has_biases, nonlinearity = nonlinearity }
    options.batch_first, options.bidirectional = args.batch_first, args.bidirectional
    options.proj_size = tensors.weight_hr_l0 and #tensors.weight_hr_l0
    local hidden_size = (tensors.weight_hr_l0 or tensors.weight_hh_l0).shape[2]
    return nn[class_name](tensors.weight_ih_l0.shape[2], hidden_size, options)
  end, {
    members = { params = "weight_ih_l0" },
    is_input = is_input,
    has_matrix = true,
    call = function(layer, args)
      local output, state = layer(args.input, args.hx)
      return arrays.extend({ output }, is_list(state) and state or { state })
    end,
  })
  define_rule(name .. "_cell", function(_, tensors)
    local options = { bias = tensors.bias_ih ~= nil, nonlinearity = nonlinearity }
    return nn[class_name .. "Cell"](tensors.weight_ih.shape[2], tensors.weight_hh.shape[2], options)
  end, {
    members = { w_ih = "weight_ih", w_hh = "weight_hh", b_ih = "bias_ih", b_hh = "bias_hh" },
    is_input = is_input,
    has_matrix = true,
    call = function(layer, args)
      local hidden, cell = layer(args.input, args.hx)
      return cell and { hidden, cell } or hidden
    end,
  })
end

---@param operator shears.torch.Operator
---@return boolean?
function layers.has_matrix(operator)
  return RULES[operator.name] and RULES[operator.name].has_matrix
end

---Returns the module that owns the first weight of a call, if the operator has a layer.
---@param operator shears.torch.Operator
---@param args table by position
---@return shears.torch.Instance?
---@return shears.torch.LayerRule?
function layers.match(operator, args)
  local rule = RULES[operator.name]
  if not rule then
    return nil
  end
  local named = operators.name_arguments(operator, args)
  for _, parameter in ipairs(operator.parameters) do
    local value = is_list(named[parameter]) and named[parameter][1] or named[parameter]
    if rule.members[parameter] and getmetatable(value) == Member then
      return value.owner, rule
    end
  end
end

---Returns the layer that a call needs, or nil if it is not one.
---@param instance shears.torch.Instance
---@param rule shears.torch.LayerRule
---@param named table<string, any> the arguments
---@param is_constant fun(value: any): boolean
---@return shears.torch.LayerDescription?
function layers.describe(instance, rule, named, is_constant)
  local description, parts = { rule = rule, args = {}, keys = {} }, {}
  for _, parameter in ipairs(maps.sorted_keys(named)) do
    local value, key = named[parameter], rule.members[parameter]
    local items = is_list(value) and value or { value }
    if key then
      for index, item in ipairs(items) do
        if getmetatable(item) ~= Member or item.owner ~= instance or index == 1 and item.key ~= key then
          return nil
        end
        table.insert(description.keys, item.key)
      end
    elseif not rule.is_input[parameter] then
      if not is_constant(value) then
        return nil
      end
      description.args[parameter] = is_list(value) and { table.unpack(value) } or value
      parts[#parts + 1] = parameter .. "=" .. table.concat(arrays.map(items, tostring), ",")
    end
  end
  description.key = ("%p %s %s"):format(rule, table.concat(description.keys, " "), table.concat(parts, " "))
  return description
end

return layers
