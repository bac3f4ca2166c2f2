-- `module.parametrizations`: each chain by the name of its tensor, with its links and originals.
local chain = require "shears.module.chain"
local class = require "shears.base.class"
local errors = require "shears.base.errors"
local members = require "shears.module.members"

local chain_view = {}

---A tensor's chain: `chain[1]` is the first link, and `chain.original` or `chain.original0` an original.
---Calling it returns the result of the links, before the mask is applied.
---@class shears.Chain: shears.Object
---@field slot shears.Slot Internal
---@field [integer] shears.Module
---@field [string] any
local Chain = class.Object:extend "Chain"
chain_view.Chain = Chain

---Internal.
---@param slot shears.Slot
function Chain:init(slot)
  rawset(self, "slot", slot)
end

---@param slot shears.Slot
---@return string[]
local function get_original_names(slot)
  local names, count = {}, #slot:get_originals()
  for i = 1, count do
    names[i] = count > 1 and "original" .. i - 1 or "original"
  end
  return names
end

---@param slot shears.Slot
---@param name any
---@return integer?
local function find_original(slot, name)
  for index, original_name in ipairs(get_original_names(slot)) do
    if original_name == name then
      return index
    end
  end
end

---@param key any
---@return any
function Chain:__index(key)
  local slot = rawget(self, "slot")
  if Chain[key] ~= nil or not slot then
    return Chain[key]
  elseif key == 0 then
    errors.raise_expected(slot:get_label(), "a link's position counted from 1, or from -1 at the end", key)
  elseif type(key) == "number" then
    return slot:get_links()[key < 0 and #slot:get_links() + 1 + key or key]
  end
  return slot:get_originals()[find_original(slot, key)]
end

---@param key any
---@param value any
function Chain:__newindex(key, value)
  local index = find_original(self.slot, key)
  if not index then
    errors.raise_unknown(self.slot:get_label(), "original", key, get_original_names(self.slot))
  end
  chain.set_original(self.slot, index --[[@as integer]], self.slot:get_label() .. ": " .. key, value)
end

---The result of the links, before the mask is applied.
---@return shears.Tensor
function Chain:__call()
  return self.slot:read_unmasked()
end

---@return integer
function Chain:__len()
  return #self.slot:get_links()
end

---@return string
function Chain:__tostring()
  local stages = { table.concat(get_original_names(self.slot), ", ") }
  for _, link in ipairs(self.slot:get_links()) do
    stages[#stages + 1] = tostring(link)
  end
  return table.concat(stages, " -> ")
end

---Whether a slot has links that are visible to the user.
---@param slot shears.Slot
---@return boolean
function chain_view.is_parametrized(slot)
  local links = slot:get_links()
  return #links > 0 and not links[#links].is_hidden
end

---@param module shears.Module
---@return table<string, shears.Chain>? chains nil if there are none
function chain_view.get_chains(module)
  local chains = {}
  local keys, slots = members.list(module, "slots")
  for index, slot in ipairs(slots) do
    if chain_view.is_parametrized(slot) then
      chains[keys[index]] = Chain(slot)
    end
  end
  return next(chains) and chains
end

return chain_view
