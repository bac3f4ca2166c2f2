-- The lowering rules, by an operator's `lowering` field or else its name. A rule returns a view of the
-- result's elements in row-major order, in any shape; an array of such views for several results; or nil and
-- the reason why the call is unsupported.

local maps = require "shears.base.maps"

---@class shears.compile.Call
---@field operator table the entry of `core.operators`
---@field tensors table<string, any> the original arguments
---@field result shears.Tensor the first result for the example
---@field gain number? by which later calls amplify an error in the result

---`args` has defaults filled in, views instead of tensors, and positive dimensions.
---@alias shears.compile.Rule fun(program: shears.compile.Program, args: table, call: shears.compile.Call): any, any

---@type table<string, shears.compile.Rule>
return maps.union {
  (require "shears.compile.rules.convolution"),
  (require "shears.compile.rules.elementwise"),
  (require "shears.compile.rules.indexing"),
  (require "shears.compile.rules.losses"),
  (require "shears.compile.rules.matmul"),
  (require "shears.compile.rules.pooling"),
  (require "shears.compile.rules.quantization"),
  (require "shears.compile.rules.random"),
  (require "shears.compile.rules.recurrent"),
  (require "shears.compile.rules.reductions"),
}
