-- A matrix product that is exact for integers.
local fail = require("shears.base.errors").fail

local INTEGER_CHUNK = 64 -- terms that are multiplied at once; bounds the memory of an integer product

---Like `matmul`, but also for integers, whose product is exact and int64.
---@param left shears.Tensor
---@param right shears.Tensor
---@return shears.Tensor
local function multiply(left, right)
  if left:is_floating_point() or right:is_floating_point() then
    return left:matmul(right)
  elseif left:size(-1) ~= right:size(right:dim() > 1 and -2 or -1) then
    fail("matmul: cannot multiply the shapes %s and %s", left.shape, right.shape)
  elseif right:dim() == 1 then
    return multiply(left, right:unsqueeze(2)):squeeze(-1)
  elseif left:dim() == 1 then
    return multiply(left:unsqueeze(1), right):squeeze(-2)
  end
  local product, right_chunks = nil, right:to("int64"):unsqueeze(-3):split(INTEGER_CHUNK, -2)
  for index, chunk in ipairs(left:to("int64"):unsqueeze(-1):split(INTEGER_CHUNK, -2)) do
    local sum = (chunk * right_chunks[index]):sum(-2)
    product = product and product + sum or sum
  end
  return product --[[@as shears.Tensor]]
end

return multiply
