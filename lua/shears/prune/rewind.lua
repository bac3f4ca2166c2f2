-- `sh.rewind`: restores earlier weights and keeps the current masks.
local Optimizer = require "shears.optim.optimizer"
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local copy_on_write = require "shears.module.copy_on_write"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local slots = require "shears.module.slots"
local state_dict = require "shears.module.state_dict"

local parse = arguments.create_parser("rewind", {
  { "model", "module" },
  { "earlier", "module|table" },
  { "optimizer", "table?" },
})

---Returns the values that `dict` had at creation. Rejects an entry that still aliases a parameter of `model`.
---@param model shears.Module
---@param dict table<string, any>
---@return table<string, any>
local function get_saved_values(model, dict)
  local model_storage, values = {}, {}
  for _, parameter in ipairs(model:parameters()) do
    if parameter:numel() > 0 then
      model_storage[core.get_layout(parameter)] = true
    end
  end
  for _, name in ipairs(maps.sorted_keys(dict)) do
    local earlier = copy_on_write.get_saved_value(dict[name])
    if not earlier and core.is_tensor(dict[name]) and model_storage[core.get_layout(dict[name])] then
      local message = "rewind: %s shares storage with the model, so its earlier values were overwritten; "
        .. "keep sh.deepcopy(model:state_dict())"
      errors.fail(message, name)
    end
    values[name] = earlier or dict[name]
  end
  return values
end

---Restores the earlier values of the model's parameters and buffers, including masked weights, and keeps its
---masks. `earlier` is a state dict or a module of the same structure. The state of `optimizer` is cleared.
---@overload fun(model: shears.Module, earlier: shears.Module|table<string, shears.Tensor>, optimizer: table?)
---@return shears.Module model
return function(...)
  local args = parse(...)
  local model, optimizer = args.model, args.optimizer
  local dict = type(args.earlier) == "table" and args.earlier or args.earlier:state_dict()
  if optimizer and not class.is_instance(optimizer, Optimizer) then
    errors.raise_expected("rewind: optimizer", "an optimizer", optimizer)
  end
  dict = get_saved_values(model, dict)
  local entries, saved_masks = slots.list(model), {}
  for _, entry in ipairs(entries) do
    saved_masks[entry.slot] = entry.slot:get_mask() or false
  end
  local reserve <close> = core.reserve_memory(#entries)
  state_dict.load(model, dict, { strict = true, prefix = "", keeps_masks = true })
  reserve:open()
  for slot, mask in pairs(saved_masks) do
    if (slot:get_mask() or false) ~= mask then
      slot:set_parts { mask = mask }
    end
  end
  if optimizer then
    optimizer.state = {}
  end
  return model
end
