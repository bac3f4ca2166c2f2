-- Imports a policy of Stable-Baselines3, whose file has weights and settings but no code. The forward is
-- `predict(observation, deterministic=True)`. The settings are read from their printed form, never from their pickles.
local Builder = require "shears.torch.builder"
local Program = require "shears.torch.program"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local limits = require "shears.torch.limits"
local maps = require "shears.base.maps"
local source = require "shears.torch.source"

local format_member, format_literal = source.format_member, source.format_literal

---The operator of each activation, at PyTorch's default settings.
local ACTIVATIONS = { Tanh = "tanh", ReLU = "relu", ELU = "elu", LeakyReLU = "leaky_relu", SiLU = "silu" }
maps.merge(
  ACTIVATIONS,
  { GELU = "gelu", SELU = "selu", Sigmoid = "sigmoid", Mish = "mish", Softplus = "softplus" }
)
local NATURE_CNN_STRIDES = { [0] = 4, [2] = 2, [4] = 1 }
local MAX_LAYERS = 100

---@class shears.torch.Sb3Policy
---@field settings table the archive's `data`
---@field options table its `policy_kwargs`
---@field weights table<string, shears.Tensor>
---@field buffers {name: string, value: shears.Tensor}[] the constants and the state that the forward adds
---@field lines string[]
---@field unsupported string[]
local Policy = {}
Policy.__index = Policy

---@param format string
---@param ... any
function Policy:add_line(format, ...)
  self.lines[#self.lines + 1] = format:format(...)
end

---@param format string
---@param ... any
function Policy:report_unsupported(format, ...)
  self.unsupported[#self.unsupported + 1] = format:format(...)
end

---@param name string
---@param tensor shears.Tensor
---@return string expression
function Policy:add_buffer(name, tensor)
  table.insert(self.buffers, { name = name, value = tensor })
  return format_member(name)
end

---@param printed any a class, as in "<class 'torch.nn.modules.activation.ReLU'>"
---@return string
local function get_class_name(printed)
  return tostring(printed):sub(-200):match "([%w_]+)'>$" or tostring(printed)
end

---@param printed any a list of numbers, or its text
---@return number[]
local function parse_numbers(printed)
  local numbers = {}
  for word in (type(printed) == "table" and table.concat(printed, " ") or tostring(printed)):gmatch "[%w.+-]+" do
    numbers[#numbers + 1] = tonumber(word) or ({ inf = math.huge, ["-inf"] = -math.huge })[word]
  end
  limits.check("the length of a list", #numbers, limits.MAX_LENGTH)
  return numbers
end

---@param path string of a Linear
function Policy:add_linear(path)
  local bias = self.weights[path .. ".bias"] and format_member(path .. ".bias") or "None"
  self:add_line("x = torch.linear(x, %s, %s)", format_member(path .. ".weight"), bias)
end

---Adds a Sequential of linear layers, each followed by the activation.
---@param path string
---@param default_activation string
---@param ends_with_linear boolean? the last layer has no activation
function Policy:add_mlp(path, default_activation, ends_with_linear)
  local name = self.options.activation_fn and get_class_name(self.options.activation_fn) or default_activation
  local is_standard = tostring(self.options.activation_fn or "'torch.nn."):find "'torch%.nn%."
  if not (ACTIVATIONS[name] and is_standard) then
    return self:report_unsupported("the activation %s", name)
  end
  for index = 0, 2 * MAX_LAYERS, 2 do
    if self.weights[("%s.%d.weight"):format(path, index)] then
      self:add_linear(path .. "." .. index)
      if not ends_with_linear or self.weights[("%s.%d.weight"):format(path, index + 2)] then
        self:add_line("x = torch.%s(x)", ACTIVATIONS[name])
      end
    end
  end
end

---Adds the preprocessing and the features extractor, and returns the declaration of the observation.
---@param path string of the extractor
---@return {name: string, shape: integer[], dtype: string}
function Policy:add_features(path)
  local space, extractor = self.settings.observation_space, self.options.features_extractor_class
  local kind, shape = get_class_name(space[":type:"]), parse_numbers(space._shape or space.shape)
  local input = { name = "observation", shape = arrays.extend({ 1 }, shape), dtype = "float32" }
  if kind == "Discrete" then
    input.dtype = "int64"
    self:add_line("x = torch.to(torch.one_hot(torch.to(observation, 4), %d), 6)", parse_numbers(space.n)[1])
  elseif kind == "Box" or kind == "MultiBinary" then
    self:add_line "x = torch.to(observation, 6)"
  else
    self:report_unsupported("the observation space %s", kind)
  end
  local low, high = parse_numbers(space.low), parse_numbers(space.high)
  local is_image = #shape == 3 and space.dtype == "uint8" and low[1] == 0 and high[1] == 255
  if is_image and self.options.normalize_images ~= false then
    self:add_line "x = torch.div(x, 255.)"
  end
  if extractor and not tostring(extractor):find "'stable_baselines3%.common%.torch_layers%." then
    self:report_unsupported("the features extractor %s", get_class_name(extractor))
  elseif self.weights[path .. ".cnn.0.weight"] then
    for index = 0, 4, 2 do
      local layer = ("%s.cnn.%d."):format(path, index)
      local weight, bias = format_member(layer .. "weight"), format_member(layer .. "bias")
      self:add_line("x = torch.relu(torch.conv2d(x, %s, %s, %d))", weight, bias, NATURE_CNN_STRIDES[index])
    end
    self:add_line "x = torch.flatten(x, 1)"
    self:add_linear(path .. ".linear.0")
    self:add_line "x = torch.relu(x)"
  elseif #shape > 1 then
    self:add_line "x = torch.flatten(x, 1)"
  end
  return input
end

---The memory of RecurrentPPO.
function Policy:add_lstm()
  local weights, layer_count = {}, 0
  while self.weights["lstm_actor.weight_hh_l" .. layer_count] do
    for _, name in ipairs { "weight_ih", "weight_hh", "bias_ih", "bias_hh" } do
      weights[#weights + 1] = format_member(("lstm_actor.%s_l%d"):format(name, layer_count))
    end
    layer_count = layer_count + 1
  end
  local shape = { layer_count, 1, self.weights["lstm_actor.weight_hh_l0"].shape[2] }
  local state = arrays.map({ "hidden_state", "cell_state" }, function(name)
    return self:add_buffer(name, core.ops.full(shape, 0.0))
  end)
  local call = "x, h, c = torch.lstm(torch.unsqueeze(x, 0), %s, %s, True, %d, 0., False, False, False)"
  self:add_line(call, source.format_list(state), source.format_list(weights), layer_count)
  self:add_line("%s, %s, x = h, c, torch.squeeze(x, 0)", state[1], state[2])
end

---Adds the deterministic action, and returns the names of the outputs.
---@param is_squashed boolean? a continuous action goes through tanh, and is then scaled to its bounds
---@return string[]
function Policy:add_action(is_squashed)
  local space = self.settings.action_space
  local kind, shape = get_class_name(space[":type:"]), parse_numbers(space._shape or space.shape)
  local low, high = parse_numbers(space.low), parse_numbers(space.high)
  if kind == "Box" and #low == arrays.product(shape) and #high == #low then
    local lower, upper = core.from_list(low, "float32"), core.from_list(high, "float32")
    if is_squashed then
      local scale = self:add_buffer("action_scale", (upper - lower) / 2)
      local center = self:add_buffer("action_center", (upper + lower) / 2)
      self:add_line("x = torch.add(torch.mul(torch.tanh(x), %s), %s)", scale, center)
    else
      self:add_line(
        "x = torch.clamp(x, %s, %s)",
        self:add_buffer("action_low", lower),
        self:add_buffer("action_high", upper)
      )
    end
    local sizes = source.format_list(arrays.map(shape, format_literal))
    self:add_line("return %s", #shape == 1 and "x" or ("torch.unflatten(x, 1, %s)"):format(sizes))
    return { "action" }
  elseif kind == "Discrete" then
    self:add_line "return torch.argmax(x, 1), x"
  elseif kind == "MultiBinary" then
    self:add_line "return torch.to(torch.gt(x, 0.), 6), x"
  elseif kind == "MultiDiscrete" then
    local actions, start = {}, 0
    for index, count in ipairs(parse_numbers(space.nvec)) do
      actions[index], start =
        ("torch.argmax(torch.narrow(x, 1, %d, %d), 1)"):format(start, count), start + count
    end
    self:add_line("return torch.stack(%s, 1), x", source.format_list(actions))
  else
    self:report_unsupported("the action space %s%s", kind, kind == "Box" and " with abbreviated bounds" or "")
  end
  return { "action", "logits" }
end

---@return {name: string, shape: integer[], dtype: string}? input
---@return string[]? output_names
function Policy:add_forward()
  local weights, package_name = self.weights, tostring(self.settings.policy_class.__module__)
  local algorithm = package_name:match "^stable_baselines3%.(%w+)%.policies$"
    or package_name:match "^sb3_contrib%.(.+)%.policies$"
  if algorithm == "common" or algorithm == "common.recurrent" or algorithm == "common.maskable" then
    local has_own_extractor = weights["pi_features_extractor.cnn.0.weight"]
    local input = self:add_features(has_own_extractor and "pi_features_extractor" or "features_extractor")
    if weights["lstm_actor.weight_hh_l0"] then
      self:add_lstm()
    end
    self:add_mlp("mlp_extractor.shared_net", "Tanh")
    self:add_mlp("mlp_extractor.policy_net", "Tanh")
    self:add_linear "action_net"
    return input, self:add_action(self.options.squash_output == true)
  elseif algorithm == "dqn" then
    local input = self:add_features "q_net.features_extractor"
    self:add_mlp("q_net.q_net", "ReLU", true)
    return input, self:add_action()
  elseif algorithm == "td3" then
    local input = self:add_features "actor.features_extractor"
    self:add_mlp("actor.mu", "ReLU", true)
    return input, self:add_action(true)
  elseif algorithm == "sac" or algorithm == "tqc" then
    local input, clip = self:add_features "actor.features_extractor", tonumber(self.options.clip_mean) or 2.0
    self:add_mlp("actor.latent_pi", "ReLU")
    self:add_linear(weights["actor.mu.weight"] and "actor.mu" or "actor.mu.0")
    if not weights["actor.mu.weight"] then -- gSDE clips the mean
      self:add_line("x = torch.hardtanh(x, %s, %s)", format_literal(-clip), format_literal(clip))
    end
    return input, self:add_action(true)
  end
  self:report_unsupported("the policy class of the module %s", package_name)
end

---@param settings table
---@param tensors {name: string, value: shears.Tensor}[] the policy's state dict
---@return shears.Module
return function(settings, tensors)
  local policy = { settings = settings, options = settings.policy_kwargs or {}, weights = {} }
  policy.buffers, policy.lines, policy.unsupported = {}, {}, {}
  for _, leaf in ipairs(tensors) do
    policy.weights[leaf.name] = leaf.value
  end
  local input, output_names = setmetatable(policy, Policy):add_forward()
  if policy.unsupported[1] then
    Program.reject(policy.unsupported)
  end
  local builder =
    Builder.new(Program(source.create_sources({ "observation" }, policy.lines)), source.TYPE_NAME)
  for _, leaf in ipairs(tensors) do
    builder:add_state_entry(leaf.name, leaf.value, "parameter")
  end
  for _, leaf in ipairs(policy.buffers) do
    builder:add_state_entry(leaf.name, leaf.value, "constant")
  end
  return builder:build({ input }, output_names)
end
