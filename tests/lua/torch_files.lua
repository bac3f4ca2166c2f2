-- Builds small TorchScript, .pt2 and Stable-Baselines3 archives around a given text. Each has one weight, of shape
-- [2, 2], with the elements of `pickles.FLOAT_BYTES`.
local pickles = require "pickles"

local torch_files = {}

--- Stores each `{name, bytes}` without a checksum.
local function encode_zip(members)
  local body, directory = "", ""
  for _, member in ipairs(members) do
    local name, bytes = member[1], member[2]
    local fields = ("<I2I2I2I4I4I4I4I2I2"):pack(20, 0, 0, 0, 0, #bytes, #bytes, #name, 0)
    directory = directory .. "PK\1\2\20\3" .. fields .. ("<I2I2I2I4I4"):pack(0, 0, 0, 0, #body) .. name
    body = body .. "PK\3\4" .. fields .. name .. bytes
  end
  return body .. directory .. ("<c4I4I2I2I4I4I2"):pack("PK\5\6", 0, #members, #members, #directory, #body, 0)
end

local WEIGHT = pickles.encode_tensor(pickles.FLOATS, 0, { 2, 2 }, { 2, 1 })

--- The class M has the child `layer` of the class L, with the weight; the buffer `memory`; and the integer `count`.
function torch_files.encode_script(code)
  local text = pickles.encode_text
  local layer = "c__torch__\nL\n)\x81}" .. text "weight" .. WEIGHT .. "sb"
  local memory = pickles.encode_tensor(pickles.FLOATS, 0, { 1, 2 }, { 2, 1 })
  local fields = text "layer" .. layer .. "s" .. text "memory" .. memory .. "s" .. text "count" .. "K\0s"
  return encode_zip {
    { "m/data.pkl", "c__torch__\nM\n)\x81}" .. fields .. "b." },
    { "m/constants.pkl", ")." },
    { "m/code/__torch__.py", code },
    { "m/data/0", pickles.FLOAT_BYTES },
  }
end

--- Returns the code of M and L, where `body` is that of `M.forward(self, x)`.
function torch_files.format_script(body)
  return [[
class L(Module):
  __parameters__ = ["weight", ]
  __buffers__ = []
  def forward(self: __torch__.L, input: Tensor, bias: Optional[Tensor]=None) -> Tensor:
    return torch.linear(input, self.weight, bias)
class M(Module):
  __parameters__ = []
  __buffers__ = ["memory", ]
  scale : Final[float] = 2.
  def forward(self: __torch__.M,
    x: Tensor) -> Tensor:
    ]] .. body:gsub("\n", "\n    ") .. "\n"
end

local CONFIG =
  [[{"config": {"layer.weight": {"path_name": "weight_0", "use_pickle": false, "tensor_meta": {"dtype": 7,
"sizes": [{"as_int": 2}, {"as_int": 2}], "strides": [{"as_int": 2}, {"as_int": 1}],
"storage_offset": {"as_int": 0}}}}}]]

--- The graph, and then the weights' layouts after a line of "=".
torch_files.EXPORTED = [[{"graph_module": {"graph": {"outputs": [{"as_tensor": {"name": "z"}}], "nodes": [
{"target": "torch.ops.aten.linear.default", "outputs": [{"as_tensor": {"name": "y"}}], "inputs": [
 {"name": "input", "arg": {"as_tensor": {"name": "x"}}, "kind": 1},
 {"name": "weight", "arg": {"as_tensor": {"name": "w"}}}]},
{"target": "torch.ops.aten.split.Tensor", "outputs": [{"as_tensors": [{"name": "a"}, {"name": "b"}]}], "inputs": [
 {"name": "self", "arg": {"as_tensor": {"name": "y"}}}, {"name": "split_size", "arg": {"as_int": 1}},
 {"name": "dim", "arg": {"as_int": 1}}]},
{"target": "torch.ops.aten.clamp.default", "outputs": [{"as_tensor": {"name": "z"}}], "inputs": [
 {"name": "self", "arg": {"as_tensor": {"name": "b"}}, "kind": 1},
 {"name": "max", "arg": {"as_float": Infinity}, "kind": 2}]}],
"tensor_values": {"x": {"dtype": 7, "sizes": [{"as_expr": {"hint": {"as_int": 2}}}, {"as_int": 2}]}}},
"signature": {"output_specs": [{"user_output": {}}], "input_specs": [
 {"parameter": {"arg": {"name": "w"}, "parameter_name": "layer.weight"}},
 {"user_input": {"arg": {"as_tensor": {"name": "x"}}}}]}}}
=
]] .. CONFIG

function torch_files.encode_exported(text)
  local graph, config = text:match "^(.-)\n=\n(.*)$"
  return encode_zip {
    { "m/archive_format", "pt2" },
    { "m/models/model.json", graph or text },
    { "m/data/weights/model_weights_config.json", config or CONFIG },
    { "m/data/weights/weight_0", pickles.FLOAT_BYTES },
  }
end

--- Returns the settings of a PPO agent with two inputs.
function torch_files.format_settings(action_space, options)
  return ([[{"policy_class": {"__module__": "stable_baselines3.common.policies"}, "policy_kwargs": {%s},
"observation_space": {":type:": "<class 'gym.spaces.box.Box'>", "shape": "[2]"}, "action_space": {%s}}]]):format(
    options or "",
    action_space
  )
end

function torch_files.encode_sb3(settings)
  local state_dict = "}" .. pickles.encode_text "action_net.weight" .. WEIGHT .. "s."
  local policy = encode_zip { { "m/data.pkl", state_dict }, { "m/data/0", pickles.FLOAT_BYTES } }
  return encode_zip { { "policy.pth", policy }, { "data", settings } }
end

return torch_files
