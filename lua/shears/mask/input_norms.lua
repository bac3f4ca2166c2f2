-- Sums of the squared inputs that multiply each weight in one forward call, per layer type.
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"
local evaluation = require "shears.module.evaluation"
local tracer = require "shears.tensor.tracer"

local T = require("shears.tensor").functions

local input_norms = {}

---The result broadcasts to the weight's shape. A custom module's method `input_squares` is such a rule.
---@alias shears.InputRule fun(module: any, key: string, inputs: any[], ...: any): shears.Tensor

---@param input shears.Tensor [..., features]
---@return shears.Tensor rows [examples, features]
function input_norms.flatten_rows(input)
  return input:unsqueeze(1):flatten(1, -2)
end

---@param input shears.Tensor [..., features]
---@return shears.Tensor
local function sum_squares(input)
  return input_norms.flatten_rows(input):square():sum(1)
end

---@type table<string, shears.InputRule>
local rules = {}

function rules.linear(_, _, inputs)
  return sum_squares(inputs[1])
end

---Returns the module's nearest built-in class.
---@param module shears.Module
---@return table
local function get_builtin_class(module)
  local class = module.class
  while class.super and not rawget(class, "is_layer") do
    class = class.super
  end
  return class
end

---The sums are the weight gradient of a convolution of the squares, so `_convolve` handles stride, padding
---and dilation. All outputs of a group share their inputs, so the probe has one output per group.
function rules.convolution(module, _, inputs)
  local shape = { table.unpack(module.weight.shape) }
  local outputs_per_group = shape[1] // module.groups
  shape[module.transposed and 2 or 1] = module.transposed and 1 or module.groups
  local probe, squares = T.zeros(shape, { requires_grad = true }), inputs[1]:detach():square()
  local _ <close> = autograd.enable_grad()
  local total = module:_convolve(probe, nil, squares, inputs[2]):sum()
  local sums = autograd.grad(total, probe)[1]
  return module.transposed and sums or sums:repeat_interleave(outputs_per_group, 1)
end

local PROJECTIONS = { q_proj_weight = 1, k_proj_weight = 2, v_proj_weight = 3 }

---Stacks `sum(input)` for each attention projection in the weight `key`.
---@param key string
---@param inputs any[]
---@param sum fun(input: shears.Tensor): shears.Tensor
---@return shears.Tensor
function input_norms.sum_over_projections(key, inputs, sum)
  local named_inputs, sums = inputs[#inputs], {}
  for i, name in ipairs { "query", "key", "value" } do
    if (PROJECTIONS[key] or i) == i then
      sums[#sums + 1] = sum(T.is_tensor(inputs[i]) and inputs[i] or named_inputs[name])
    end
  end
  return T.stack(sums)
end

function rules.attention(module, key, inputs)
  local sums = input_norms.sum_over_projections(key, inputs, sum_squares)
  return #sums == 1 and sums[1] or sums:repeat_interleave(module.num_heads * module.head_dim, 1)
end

---A trace recorder that collects recurrent operator calls: one per layer and direction, in order.
local CallRecorder = {}
CallRecorder.__index = CallRecorder

---@param args table<string, any>
---@param outputs shears.Tensor[]
function CallRecorder:record_operator(_, args, outputs)
  if args.weight_hh then
    self[#self + 1] = { args = args, outputs = outputs }
  end
end

function CallRecorder.record_read() end

---Returns the input of an LSTM's projection at each step. The LSTM is rerun with an identity matrix appended
---to the projection; the recurrence ignores those extra outputs.
---@param args table<string, any> the arguments of the operator
---@return shears.Tensor
local function compute_projection_inputs(args)
  local width, hidden_size = table.unpack(args.weight_hr.shape)
  local function pad_columns(matrix)
    return matrix and T.cat({ matrix, T.zeros(#matrix, hidden_size) }, 2)
  end
  args.weight_hr = T.cat { args.weight_hr, T.eye(hidden_size) }
  args.weight_hh, args.hidden = pad_columns(args.weight_hh), pad_columns(args.hidden)
  return core.ops.lstm(args):narrow(3, width + 1, hidden_size)
end

---Applies `sum` to all inputs of the recurrent weight `key`. The inputs of upper layers are internal to the
---module, so it is rerun without dropout.
---@param module any
---@param key string
---@param inputs any[]
---@param sum fun(input: shears.Tensor): shears.Tensor
---@return shears.Tensor
function input_norms.sum_over_steps(module, key, inputs, sum)
  local calls, call = setmetatable({}, CallRecorder), nil
  do
    local _ <close> = evaluation.enter(module, function(training, submodule)
      return training and submodule ~= module -- the links keep the result of the running call
    end)
    local _ <close> = tracer.start(calls --[[@as any]])
    get_builtin_class(module).forward(module, table.unpack(inputs, 1, 3))
  end
  for i, suffix in ipairs(module:list_suffixes()) do
    call = suffix == key:sub(#"weight_ih" + 1) and calls[i] or call
  end
  local args, outputs, final_state = assert(call).args, table.unpack(assert(call).outputs)
  local steps = key:find "^weight_ih" and args.input
    or key:find "^weight_hr" and compute_projection_inputs(args)
    or outputs
  if args.lengths then
    steps = T.where(T.arange(steps.shape[1]):unsqueeze(2):lt(args.lengths):unsqueeze(3), steps, 0)
  end
  if not key:find "^weight_hh" then
    return sum(steps)
  end
  -- The weight multiplies the initial state and every output except the last.
  return sum(steps) - sum(final_state) + (args.hidden and sum(args.hidden) or 0)
end

function rules.recurrent(module, key, inputs)
  return input_norms.sum_over_steps(module, key, inputs, sum_squares):clamp { min = 0 }
end

---Returns the layer type of the tensor `key` of `module`, or nil if it has no built-in rule.
---@param module shears.Module
---@param key string
---@return ("linear"|"convolution"|"recurrent"|"attention")?
function input_norms.get_layer_type(module, key)
  local name = get_builtin_class(module).class_name
  if key == "weight" and name == "Linear" then
    return "linear"
  elseif key == "weight" and name:find "^Conv" then
    return "convolution"
  elseif key:find "^weight_[ih][hr]" and module.list_suffixes then
    return "recurrent"
  elseif key:find "proj_weight$" and module:is_a(require("shears.nn").MultiheadAttention) then
    return "attention"
  end
  return nil
end

---Returns the rule for the tensor `key` of `module`, or nil if it is unsupported.
---@param module shears.Module
---@param key string
---@return shears.InputRule?
function input_norms.find_rule(module, key)
  return module.input_squares or rules[input_norms.get_layer_type(module, key)]
end

return input_norms
