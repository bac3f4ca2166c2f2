-- Matrix products.
local arguments = require "shears.base.arguments"
local common = require "shears.onnx.operators.common"
local einsum = require("shears.tensor.einsum").einsum
local multiply = require "shears.tensor.matrix_product"

---@type table<string, shears.onnx.Definition>
local M = {}

---@param x shears.Tensor
---@return shears.Tensor
local function transpose(x)
  return x:dim() > 1 and x.mT or x
end

M.MatMul = {
  inputs = { 2, 2 },
  run = function(_, left, right)
    if arguments.is_module(right) then
      return right(left)
    elseif arguments.is_module(left) then
      return transpose(left(transpose(right)))
    end
    return common.cast(multiply(left, right), left.dtype)
  end,
}

M.Gemm = {
  inputs = { 2, 3 },
  attributes = {
    { "alpha", "number", 1 },
    { "beta", "number", 1 },
    { "transA", "count", 0 },
    { "transB", "count", 0 },
  },
  run = function(a, left, right, addend)
    local x = a.transA ~= 0 and transpose(left) or left
    local product = arguments.is_module(right) and right(x)
      or multiply(x, a.transB ~= 0 and right.mT or right)
    product = a.alpha == 1 and product or product * a.alpha
    if addend and a.beta ~= 0 then
      product = a.beta == 1 and product + addend or product:add(addend, a.beta)
    end
    return common.cast(product, left.dtype)
  end,
}

M.Einsum = {
  inputs = { 1, common.VARIADIC },
  attributes = { { "equation", "string" } },
  run = function(a, ...)
    return common.cast(einsum(a.equation, ...), (...).dtype)
  end,
}

return M
