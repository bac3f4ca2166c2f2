-- The operators that are written in Lua, grouped by how they are exported: `sh.NAME`, `tensor:NAME`, or both.
local algebra = require "shears.tensor.algebra"
local aliases = require "shears.tensor.aliases"
local composite_helpers = require "shears.tensor.composite_helpers"
local creation = require "shears.tensor.creation"
local einsum = require "shears.tensor.einsum"
local elementwise = require "shears.tensor.elementwise"
local indexing = require "shears.tensor.indexing"
local maps = require "shears.base.maps"
local random = require "shears.tensor.random"
local reductions = require "shears.tensor.reductions"
local shape_ops = require "shears.tensor.shape_ops"

return {
  both = maps.union { elementwise.both, algebra, aliases.both, indexing, shape_ops.both, reductions },
  functions = maps.union { creation, einsum, shape_ops.functions, random.functions },
  methods = maps.union {
    elementwise.methods,
    aliases.methods,
    random.methods,
    composite_helpers.define_inplace(aliases.both, { "clamp_min", "clamp_max" }),
    composite_helpers.define_inplace(
      algebra,
      { "addmm", "addcmul", "addcdiv", "lerp", "log2", "log10", "sinh", "cosh", "nan_to_num" }
    ),
    composite_helpers.define_inplace(indexing, { "index_add", "index_copy", "index_fill", "masked_scatter" }),
  },
}
