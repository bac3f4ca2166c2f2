-- `DataNormSparsifier`.
local BaseDataSparsifier = require "shears.sparsifier.data"
local arguments = require "shears.base.arguments"
local blocks = require "shears.sparsifier.blocks"
local configs = require "shears.sparsifier.configs"

local NORMS = { "L1", "L2" }

---Masks the blocks of lowest norm. It ranks the originals, so a masked value can be unmasked later.
---@class shears.DataNormSparsifier: shears.BaseDataSparsifier
---@field norm "L1"|"L2" the default for items without the option
local DataNormSparsifier = BaseDataSparsifier:extend "DataNormSparsifier"
DataNormSparsifier._option_specs = blocks.get_parameters { "norm", NORMS, "L1" }
DataNormSparsifier._check_config = blocks.check_config

local parse = configs.create_open_parser(
  "DataNormSparsifier",
  { { "data_list", "array?" }, table.unpack(DataNormSparsifier._option_specs) }
)

---@param ... any data_list, sparsity_level, sparse_block_shape, zeros_per_block, norm
function DataNormSparsifier:init(...)
  local args, extra_options = parse(...)
  self.norm = args.norm
  local defaults = configs.merge(blocks.get_defaults(self.class_name, args), extra_options)
  BaseDataSparsifier.init(self, args.data_list, defaults)
end

---@param name string
---@param data shears.Tensor
---@param config table<string, any>
function DataNormSparsifier:update_mask(name, data, config)
  self:_find_owner("update_mask", name)
  data = arguments.check("update_mask: data", data, "tensor")
  configs.check_string_keys("update_mask: config", config)
  local norm = arguments.check(name .. ": norm", config.norm or self.norm, NORMS)
  local scores = norm == "L1" and data:float():abs() or data:float():square()
  self:set_mask(name, blocks.compute_mask(name, scores, config))
end

return DataNormSparsifier
