-- The inputs and outputs that carry a model's state from one step to the next, and that may therefore narrow.
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"
local example = require "shears.graph.signature.example"
local ports = require "shears.graph.signature.ports"

---Maps each state input to the output that feeds it, by name or by position among the tensors.
---@alias shears.StatePairs table<string|integer, string|integer>

local state_ports = {}

---@param declarations {name: string}[]
---@param port any
---@param kind "input"|"output"
---@param error_prefix string
---@return integer
local function find_position(declarations, port, kind, error_prefix)
  local names = arrays.pluck(declarations, "name")
  for position, name in ipairs(names) do
    if name == port then
      return position
    end
  end
  if type(port) == "string" and names[1] then
    errors.raise_unknown(error_prefix, kind, port, names)
  elseif math.type(port) ~= "integer" then
    errors.raise_expected(error_prefix, "the position of an " .. kind, port)
  end
  return port
end

---@param model shears.Module
---@param state shears.StatePairs?
---@param error_prefix string
---@return table<integer, integer> positions
function state_ports.resolve_pairs(model, state, error_prefix)
  local interface, positions = ports.get_interface(model) or { inputs = {}, outputs = {} }, {}
  for input, output in pairs(state or {}) do
    local position = find_position(interface.inputs, input, "input", error_prefix .. ": state")
    positions[position] = find_position(interface.outputs, output, "output", error_prefix .. ": state")
  end
  return positions
end

---@param dead_channels shears.shrink.DeadChannels
---@param input_index integer
---@param tensor shears.Tensor a value of that state
---@return shears.Tensor
function state_ports.narrow_tensor(dead_channels, input_index, tensor)
  local axes = dead_channels.deps.state_infos[input_index].axes
  for dim, indices in pairs(dead_channels:get_kept_indices(axes)) do
    tensor = tensor:index_select(dim, indices)
  end
  return tensor
end

---Returns the arguments of `forward` without the removed channels of the state.
---@param dead_channels shears.shrink.DeadChannels
---@param inputs any[]
---@return any[]
function state_ports.narrow_inputs(dead_channels, inputs)
  local tensors = example.collect_tensors(inputs)
  for index in pairs(dead_channels.deps.state) do
    tensors[index] = state_ports.narrow_tensor(dead_channels, index, tensors[index])
  end
  return example.replace_tensors(inputs, tensors)
end

---Likewise for the tensors that `forward` returns.
---@param dead_channels shears.shrink.DeadChannels
---@param outputs shears.Tensor[]
---@return shears.Tensor[]
function state_ports.narrow_outputs(dead_channels, outputs)
  local tensors = table.move(outputs, 1, #outputs, 1, {})
  for input_index, output_index in pairs(dead_channels.deps.state) do
    tensors[output_index] = state_ports.narrow_tensor(dead_channels, input_index, outputs[output_index])
  end
  return tensors
end

---Returns the buffers that an imported forward updates. They are the last inputs of its signature.
---@param model shears.Module
---@return shears.Tensor[]
function state_ports.get_buffers(model)
  local default_ports = model.default_ports --[[@as shears.torch.Ports?]]
  return arrays.map(default_ports and default_ports.program.states or {}, function(member)
    return model:get_submodule(member.owner.path)[member.key]
  end)
end

return state_ports
