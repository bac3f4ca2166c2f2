-- Shared code of recurrent layers and cells. Both consist of units: one layer in one direction, whose slot
-- keys share a suffix such as "_l0_reverse". A cell is one unit, with an empty suffix.
local arguments = require "shears.base.arguments"
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local errors = require "shears.base.errors"
local initializers = require "shears.nn.initializers"
local layer = require "shears.nn.layer"
local maps = require "shears.base.maps"
local members = require "shears.module.members"
local subclass = require "shears.tensor.subclass"

---@class shears.Recurrent: shears.Module
---@field _operator "rnn"|"gru"|"lstm"
---@field _gates integer the number of row blocks in `weight_ih`, `weight_hh` and the biases
---@field list_suffixes fun(self: shears.Recurrent): string[] of its units, in order

---The effective weights of one unit by their parts, and the arguments of its operator.
---@alias shears.RecurrentUnit table<string, any>

local rnn_base = {}

---The weights of a unit, in the order of `flat_part` in src/module/flat_weights.h.
local PARTS = { "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr" }
local REQUIRED_PART_COUNT <const> = 2

local IS_FLOAT = { float32 = true, float64 = true, float16 = true, bfloat16 = true }
local GATE_COUNTS = { rnn = 1, gru = 3, lstm = 4 }

---The flat weights of each module. They are a cache, so they are not stored in its fields, copied or saved.
---@type table<shears.Recurrent, userdata>
local flat_weights = setmetatable({}, { __mode = "k" })

---@param module shears.Recurrent
---@param suffix string
---@param input_size integer
---@param args {hidden_size: integer, bias: boolean, proj_size: integer?}
function rnn_base.add_unit(module, suffix, input_size, args)
  local rows, has_projection = module._gates * args.hidden_size, (args.proj_size or 0) > 0
  local output_size = has_projection and args.proj_size or args.hidden_size
  layer.add_parameter(module, "weight_ih" .. suffix, { rows, input_size })
  layer.add_parameter(module, "weight_hh" .. suffix, { rows, output_size })
  layer.add_parameter(module, "bias_ih" .. suffix, args.bias and { rows })
  layer.add_parameter(module, "bias_hh" .. suffix, args.bias and { rows })
  layer.add_parameter(module, "weight_hr" .. suffix, has_projection and { output_size, args.hidden_size })
end

core.set_hook("read_dense_weight", function(module, key)
  return subclass.to_dense(module[key])
end)

---Returns the key of each part of each unit, or false for an optional part that is absent.
---@param module shears.Recurrent
---@return (string|false)[]
local function list_part_keys(module)
  local keys = {}
  for _, suffix in ipairs(module:list_suffixes()) do
    for index, part in ipairs(PARTS) do
      local key = part .. suffix
      local is_present = index <= REQUIRED_PART_COUNT or members.get(module, key) or module[key] ~= nil
      keys[#keys + 1] = is_present and key
    end
  end
  return keys
end

---Reads and validates the weights of all units. The keys are resolved again only if the module has changed.
---@param module shears.Recurrent
---@return shears.RecurrentUnit[]
function rnn_base.read_units(module)
  local flat = flat_weights[module] or core.new_flat_weights()
  local units = core.read_flat_weights(flat, module, module._gates)
  if units then
    return units
  end
  flat_weights[module] = flat
  core.resolve_flat_weights(flat, module, list_part_keys(module))
  return core.read_flat_weights(flat, module, module._gates)
end

---Calls `method` on each tensor, and returns the results.
---@param tensors shears.Tensor[]
---@param method string
---@param ... any
---@return shears.Tensor[]
function rnn_base.map_tensors(tensors, method, ...)
  local results = {}
  for i, tensor in ipairs(tensors) do
    results[i] = tensor[method](tensor, ...)
  end
  return results
end

---Runs a unit over [steps, batch, features]. Positional arguments are faster than named ones.
---@param module shears.Recurrent
---@param unit shears.RecurrentUnit with any of `hidden`, `cell`, `lengths` and `reverse` added
---@param input shears.Tensor
---@return shears.Tensor output, shears.Tensor hidden, shears.Tensor? cell
function rnn_base.run_unit(module, unit, input)
  local operator, variant_argument = module._operator, unit.cell
  if operator == "rnn" then
    variant_argument = module.nonlinearity
  elseif operator == "gru" then
    variant_argument = module.linear_before_reset
  end
  return core.ops[operator](
    input,
    unit.weight_ih,
    unit.weight_hh,
    unit.bias_ih,
    unit.bias_hh,
    unit.hidden,
    unit.lengths,
    unit.panels,
    unit.reverse,
    variant_argument,
    unit.weight_hr
  )
end

---@param module shears.Recurrent
---@param input shears.Tensor
---@param unit shears.RecurrentUnit the first
---@param rank integer of a batch; an unbatched input has one dimension less
---@return integer[] shape of `input`
function rnn_base.check_input(module, input, unit, rank)
  local shape = core.get_shape(input)
  local feature_count = core.get_size(unit.weight_ih, -1) or unit.weight_ih:size(-1) -- raises for a scalar
  local has_valid_rank = #shape == rank or #shape == rank - 1
  if not (IS_FLOAT[core.get_dtype(input)] and has_valid_rank and shape[#shape] == feature_count) then
    local name = module.class_name
    composite_helpers.check_float(name .. ": input", input)
    composite_helpers.check_rank(name, "input", input, rank - 1, rank)
    errors.raise_expected(name, ("an input whose last size is %d"):format(feature_count), input)
  end
  return shape
end

---@param module shears.Recurrent
---@param parameter string
---@param state any
---@param shape integer[] the expected shape
---@return shears.Tensor
local function check_state(module, parameter, state, shape)
  state = subclass.to_dense(state)
  local is_valid = core.is_tensor(state)
    and IS_FLOAT[core.get_dtype(state)]
    and core.get_rank(state) == #shape
  for dim = 1, #shape do
    is_valid = is_valid and core.get_size(state, dim) == shape[dim]
  end
  if not is_valid then
    local expected = "a float tensor of shape " .. composite_helpers.format_shape(shape)
    errors.raise_expected(("%s: %s"):format(module.class_name, parameter), expected, state)
  end
  return state
end

---Checks an initial state against the weights.
---@param module shears.Recurrent
---@param hx any nil, a tensor, or for an LSTM `{h, c}`
---@param unit shears.RecurrentUnit
---@param shape integer[] the leading sizes of a state; the last size is appended to this array
---@return shears.Tensor[] states empty, `{h}` or `{h, c}`
function rnn_base.check_states(module, hx, unit, shape)
  local is_array = arguments.is_plain_table(hx)
  if hx == nil or (is_array and #hx == 0) then
    return {}
  end
  shape[#shape + 1] = core.get_size(unit.weight_hh, -1)
  if module._operator ~= "lstm" then
    return { check_state(module, "hx", hx, shape) }
  elseif not is_array or #hx ~= 2 then
    errors.raise_expected(module.class_name .. ": hx", "an array of two tensors, {h, c}", hx)
  end
  local hidden = check_state(module, "hx[1]", hx[1], shape)
  shape[#shape] = core.get_size(unit.weight_hh, 1) // module._gates
  return { hidden, check_state(module, "hx[2]", hx[2], shape) }
end

---The methods of every recurrent class.
---@class shears.Recurrent
local methods = {}

---The keys of the weights and biases, in PyTorch's order.
---@return string[]
function methods:flat_weight_names()
  local names = {}
  for _, suffix in ipairs(self:list_suffixes()) do
    for _, part in ipairs(PARTS) do
      if members.get_slot(self, part .. suffix) then
        names[#names + 1] = part .. suffix
      end
    end
  end
  return names
end

---The effective weights and biases, in the order of `flat_weight_names`.
---@return shears.Tensor[]
function methods:flat_weights()
  local weights = {}
  for i, name in ipairs(self:flat_weight_names()) do
    weights[i] = self[name]
  end
  return weights
end

---Packs the weights now instead of on the next call. Calling it is optional.
function methods:flatten_parameters()
  rnn_base.read_units(self)
end

---@return string[]
function methods:prunable_names()
  local names = {}
  for _, name in ipairs(self:flat_weight_names()) do
    if name:find "^weight" then
      names[#names + 1] = name
    end
  end
  return names
end

---@param key string
---@return {gates: integer}?
function methods:weight_layout(key)
  arguments.check("weight_layout: key", key, "string")
  return key:find "^weight_[ih]h" and { gates = self._gates } or nil
end

function methods:reset_parameters()
  local bound = self.hidden_size ^ -0.5
  for _, name in ipairs(self:flat_weight_names()) do
    layer.reset_tensor(self, name, initializers.uniform_, -bound, bound)
  end
end

function methods:refresh_sizes()
  local suffix = self:list_suffixes()[1]
  local rows, width = table.unpack(layer.get_shape(self, "weight_hh" .. suffix))
  self.input_size, self.hidden_size = layer.get_shape(self, "weight_ih" .. suffix)[2], rows // self._gates
  if members.get_slot(self, "weight_hr" .. suffix) then
    self.proj_size = width
  end
end

---Creates a recurrent class, which prints the settings that differ from their defaults, as PyTorch does.
---@param name string
---@param operator "rnn"|"gru"|"lstm"
---@param parameters shears.Parameter[]
---@param setup fun(self: any, args: table<string, any>)
---@return any
function rnn_base.define(name, operator, parameters, setup)
  local class = layer.define(name, parameters, setup)
  class._operator, class._gates = operator, GATE_COUNTS[operator]
  maps.merge(class, methods)

  function class:extra_repr()
    local printed_fields = {}
    for _, parameter in ipairs(parameters) do
      local setting, default = parameter[1], parameter[3]
      if self[setting] ~= default then
        printed_fields[#printed_fields + 1] = default == nil and "=" .. setting or setting
      end
    end
    return layer.format_fields(self, printed_fields)
  end

  return class
end

rnn_base.SETTINGS = {
  input_size = { "input_size", "size" },
  hidden_size = { "hidden_size", "size" },
  bias = { "bias", "boolean", true },
  nonlinearity = { "nonlinearity", { "tanh", "relu" }, "tanh" },
  linear_before_reset = { "linear_before_reset", "boolean", true },
}

return rnn_base
