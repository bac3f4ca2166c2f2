-- `NearlyDiagonalSparsifier`.
local BaseSparsifier = require "shears.sparsifier.base"
local arguments = require "shears.base.arguments"
local configs = require "shears.sparsifier.configs"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"
local slots = require "shears.module.slots"

---Keeps a band of `nearliness` diagonals around the main one, or nothing if that is 0 or less.
---@class shears.NearlyDiagonalSparsifier: shears.BaseSparsifier
local NearlyDiagonalSparsifier = BaseSparsifier:extend "NearlyDiagonalSparsifier"
NearlyDiagonalSparsifier._option_specs = { { "nearliness", "integer", 1 } }

local parse = arguments.create_parser("NearlyDiagonalSparsifier", NearlyDiagonalSparsifier._option_specs)

---@param ... any nearliness
function NearlyDiagonalSparsifier:init(...)
  BaseSparsifier.init(self, parse(...))
end

---@param module shears.Module
---@param tensor_name string
---@param config table<string, any>
function NearlyDiagonalSparsifier:update_mask(module, tensor_name, config)
  local name = configs.get_tensor_fqn(config)
  local nearliness = arguments.check(name .. ": nearliness", config.nearliness, "integer")
  local shape = slots.find(module, tensor_name, name):shape()
  local full_mask, half_width = masks.unpack(nil, shape), nearliness // 2
  if nearliness <= 0 then
    return self:set_mask(name, full_mask:logical_not())
  elseif #shape ~= 2 then
    errors.fail("%s: expected a matrix, got shape [%s]", name, table.concat(shape, ", "))
  elseif nearliness % 2 == 0 then
    errors.raise_expected(name .. ": nearliness", "an odd number", nearliness)
  elseif half_width >= math.min(shape[1], shape[2]) then
    local max_nearliness = 2 * math.min(shape[1], shape[2]) - 1
    local expected = ("at most %d for the shape [%d, %d]"):format(max_nearliness, shape[1], shape[2])
    errors.raise_expected(name .. ": nearliness", expected, nearliness)
  end
  self:set_mask(name, full_mask:triu(-half_width):tril(half_width))
end

return NearlyDiagonalSparsifier
