-- Adds and removes weight normalization. The link itself is in module/weight_norm_link.lua.
local WeightNorm = require("shears.module.weight_norm_link").WeightNorm
local arguments = require "shears.base.arguments"
local autograd = require "shears.tensor.autograd"
local chain = require "shears.module.chain"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local slots = require "shears.module.slots"

local weight_norm = {}

---@param error_prefix string
---@param short_names boolean
---@return fun(...: any): shears.Module
local function define_weight_norm(error_prefix, short_names)
  local parse = arguments.create_parser(
    error_prefix,
    { { "module", "module" }, { "name", "string", "weight" }, { "dim", "position|boolean", 1 } }
  )
  return function(...)
    local args = parse(...)
    local slot, dim = slots.find(args.module, args.name, error_prefix), args.dim
    local rank = #slot:shape()
    if dim == true or (dim and math.abs(dim) > rank) then
      local expected = ("false, or one of its %d dimensions"):format(rank)
      errors.raise_expected(slot:get_label() .. ": dim", expected, dim)
    end
    for _, link in ipairs(slot:get_links()) do
      if link.is_weight_norm then
        errors.fail("%s: already has weight norm", slot:get_label())
      end
    end
    dim = dim ~= -1 and dim -- PyTorch's value for the whole tensor
    local link = WeightNorm(dim and dim < 0 and rank + 1 + dim or dim, short_names and not slot:has_links())
    if slot:has_links() then
      link.g = slots.Parameter(link:norm(evaluation.read_slot(slot, "unmasked")))
    end
    chain.append(slot, link:train(args.module.training))
    return args.module
  end
end

---Splits a weight into `weight_g`, one norm for each index along `dim`, and `weight_v`, and keeps its value.
---With `dim = false`, or -1 as in PyTorch, there is a single norm.
---@type fun(...: any): shears.Module
weight_norm.apply = define_weight_norm("weight_norm", true)

---The same as `sh.weight_norm`, with the keys `parametrizations.weight.original0` and `original1`.
---@type fun(...: any): shears.Module
weight_norm.parametrize = define_weight_norm("weight_norm", false)

local parse_remove =
  arguments.create_parser("remove_weight_norm", { { "module", "module" }, { "name", "string", "weight" } })

---Converts the normalized weight back to a plain tensor. Links that were registered after the norm are kept.
---@param ... any module, name
---@return shears.Module module
function weight_norm.remove(...)
  local args = parse_remove(...)
  local slot = slots.find(args.module, args.name, "remove_weight_norm")
  local links = slot:get_links()
  for index, link in ipairs(links) do
    if link.is_weight_norm and index > 1 then
      errors.fail("%s: weight norm is not its first link; call remove_parametrizations", slot:get_label())
    end
  end
  if not (links[1] and links[1].is_weight_norm) then
    errors.fail("%s: has no weight norm", slot:get_label())
  end
  local weight = autograd.no_grad(links[1], table.unpack(slot:get_originals()))
  chain.rebuild(slot, { weight }, { links = { table.unpack(links, 2) } })
  return args.module
end

return weight_norm
