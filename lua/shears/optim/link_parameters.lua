-- Finds the parameters of links that are missing from an optimizer that trains the parametrized tensor.
local slots = require "shears.module.slots"

local link_parameters = {}

---Maps each parameter of `optimizer` to its group.
---@param optimizer shears.Optimizer
---@return table<shears.Tensor, shears.ParamGroup>
function link_parameters.index_groups(optimizer)
  local groups = {}
  for _, group in ipairs(optimizer.param_groups) do
    for _, parameter in ipairs(group.params) do
      groups[parameter] = group
    end
  end
  return groups
end

---Returns the group that trains a slot's originals or, for a buffer, the parameters of its module.
---@param entry shears.NamedSlot
---@param groups table<shears.Tensor, shears.ParamGroup>
---@return shears.ParamGroup?
local function find_group(entry, groups)
  local tensors = entry.slot:get_parts().is_buffer and entry.module:parameters() or entry.slot:get_originals()
  for _, tensor in ipairs(tensors) do
    if groups[tensor] then
      return groups[tensor]
    end
  end
  return nil
end

---Returns the missing parameters that require a gradient, each with the group to add it to.
---@param optimizer shears.Optimizer
---@param model shears.Module
---@return {parameter: shears.Tensor, group: shears.ParamGroup}[]
function link_parameters.find_missing(optimizer, model)
  local groups, missing = link_parameters.index_groups(optimizer), {}
  for _, entry in ipairs(slots.list(model)) do
    local group = entry.slot:has_links() and find_group(entry, groups)
    if group then
      for _, link in ipairs(entry.slot:get_links()) do
        for _, parameter in ipairs(link:parameters()) do
          if parameter.requires_grad and not groups[parameter] then
            missing[#missing + 1], groups[parameter] = { parameter = parameter, group = group }, group
          end
        end
      end
    end
  end
  return missing
end

return link_parameters
