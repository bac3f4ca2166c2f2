-- `WeightNormSparsifier`.
local BaseSparsifier = require "shears.sparsifier.base"
local arguments = require "shears.base.arguments"
local blocks = require "shears.sparsifier.blocks"
local configs = require "shears.sparsifier.configs"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"
local slots = require "shears.module.slots"

---Masks the blocks of lowest norm. It ranks the masked weights, so masked blocks rank lowest.
---@class shears.WeightNormSparsifier: shears.BaseSparsifier
---@field norm integer|function 1, 2 or a function from a weight to scores, for tensors without the option
local WeightNormSparsifier = BaseSparsifier:extend "WeightNormSparsifier"
WeightNormSparsifier._option_specs = blocks.get_parameters { "norm", "integer|function", 2 }
WeightNormSparsifier._check_config = blocks.check_config

local parse = arguments.create_parser("WeightNormSparsifier", WeightNormSparsifier._option_specs)

---@param error_prefix string
---@param norm any
---@return any
local function check_norm(error_prefix, norm)
  arguments.check(error_prefix .. ": norm", norm, "integer|function")
  if type(norm) == "number" and norm ~= 1 and norm ~= 2 then
    errors.raise_expected(error_prefix .. ": norm", "1, 2 or a function", norm)
  end
  return norm
end

---@param ... any sparsity_level, sparse_block_shape, zeros_per_block, norm
function WeightNormSparsifier:init(...)
  local args = parse(...)
  self.norm = check_norm(self.class_name, args.norm)
  BaseSparsifier.init(self, blocks.get_defaults(self.class_name, args))
end

---@param module shears.Module
---@param tensor_name string
---@param config table<string, any>
function WeightNormSparsifier:update_mask(module, tensor_name, config)
  local name = configs.get_tensor_fqn(config)
  local norm = check_norm(name, config.norm or self.norm)
  local weight = slots.find(module, tensor_name, name):read_unquantized():float()
  local scores = norm == 1 and weight:abs() or norm == 2 and weight:square() or norm(weight)
  masks.check_shape(scores, weight.shape, name, "the norm's scores")
  self:set_mask(name, blocks.compute_mask(name, scores, config, true))
end

return WeightNormSparsifier
