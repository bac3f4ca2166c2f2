-- The tensor methods and functions: those of the userdata, and `to_sparse`, which depends on them.
local userdata = require "shears.tensor.userdata"

local Tensor = userdata.methods

---The elements that are not zero, with their positions.
---@return shears.SparseTensor
function Tensor:to_sparse()
  return require("shears.tensor.sparse").from_dense(self)
end

return userdata
