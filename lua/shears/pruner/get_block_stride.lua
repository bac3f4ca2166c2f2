-- The integer kernels multiply four input channels at one kernel position, so a block whose width is a multiple of
-- four groups those. Any other block groups inputs in storage order.
local arrays = require "shears.base.arrays"

---@param target shears.Target
---@param width integer of the block
---@return integer stride between the inputs of a block, in the columns of `target:matrix`
return function(target, width)
  return width % 4 == 0 and math.max(arrays.product(target:shape(), 3), 1) or 1
end
