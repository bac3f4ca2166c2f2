-- Reductions, scans, sorting and matrix products.
local F = require "shears.nn.functional"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local define = require("shears.torch.operators.registry").define
local dtypes = require "shears.torch.operators.dtypes"
local is_list = require("shears.torch.values").is_list

local T, ops = require("shears.tensor").functions, core.ops

define("amax amin argmax argmin logsumexp", "self dim keepdim=false", T)
define("diff", "self n=1 dim=-1", T)
define("argsort", "self dim=-1 descending=false", T)
define("matmul", "self other", T)
define("mm bmm", "self mat2", T)
define("mv dot outer", "self vec", T)
define("addmm", "self mat1 mat2 beta=1 alpha=1", T)
define("cosine_similarity", "x1 x2 dim=1 eps=1e-8", F)

define("baddbmm", "self batch1 batch2 beta=1 alpha=1", function(input, batch1, batch2, beta, alpha)
  local product = alpha == 1 and batch1:matmul(batch2) or batch1:matmul(batch2) * alpha
  return beta == 0 and product or product:add(input, beta)
end)
define("einsum", "equation tensors path", function(equation, tensors)
  return T.einsum(equation, table.unpack(tensors))
end)

---@param a shears.Tensor
---@param b shears.Tensor
---@param dim integer? by default the first of size 3
---@return shears.Tensor
local function cross(a, b, dim)
  for index, size in ipairs(a.shape) do
    dim = dim or size == 3 and index or nil
  end
  return a:roll(-1, dim) * b:roll(1, dim) - a:roll(1, dim) * b:roll(-1, dim)
end

define("cross", "self other dim", cross)
define("linalg_cross", "self other dim=-1", cross)

for _, name in ipairs { "sum", "mean", "prod" } do
  define(name, "input dim keepdim=false dtype", function(input, dim, keepdim, code)
    if not is_list(input) then
      return T[name](dtypes.cast(dtypes.to_tensor(input), code), dim, keepdim)
    end
    local total = 0
    for _, item in ipairs(input) do
      total = total + item
    end
    return total
  end)
end

for _, name in ipairs { "all", "any" } do
  define(name, "input dim keepdim=false", function(input, dim, keepdim)
    if is_list(input) then
      return arrays.contains(input, name == "any") == (name == "any")
    end
    return T[name](input, dim, keepdim)
  end)
end

for _, name in ipairs { "max", "min" } do
  define(name .. " sym_" .. name, "input other keepdim=false dim", function(input, other, keepdim, dim)
    if is_list(input) then
      return math[name](table.unpack(input))
    elseif core.is_tensor(other) then
      return T[name .. "imum"](dtypes.to_tensor(input), other)
    elseif not core.is_tensor(input) then
      return math[name](input, other or input)
    end
    dim = dim or other and (other < 0 and other or other + 1)
    return dim and { T[name](input, dim, keepdim) } or T["a" .. name](input)
  end)
end

for name, function_name in pairs {
  softmax = "softmax",
  _softmax = "softmax",
  log_softmax = "log_softmax",
  _log_softmax = "log_softmax",
  cumsum = "cumsum",
  cumprod = "cumprod",
} do
  define(name, "self dim dtype", function(input, dim, code)
    return ops[function_name](dtypes.cast(input, code or nil), dim)
  end)
end
define("_safe_softmax", "self dim dtype", function(input, dim)
  local has_finite = input:amax(dim, true):ne(-math.huge)
  return ops.softmax(ops.where(has_finite, input, 0.0), dim) * has_finite
end)

for _, name in ipairs { "var", "std" } do
  local function compute(input, dim, unbiased, keepdim, correction)
    if type(dim) == "boolean" then
      dim, unbiased = nil, dim
    end
    return T[name](input, { dim = dim, keepdim = keepdim, correction = correction or unbiased and 1 or 0 })
  end
  local signature = "self dim unbiased=true keepdim=false correction"
  define(name, signature, compute)
  define(name .. "_mean", signature, function(input, dim, unbiased, keepdim, correction)
    return {
      compute(input, dim, unbiased, keepdim, correction),
      ops.mean(input, type(dim) == "table" and dim or nil, keepdim),
    }
  end)
end

define("norm", "self p=2 dim keepdim=false", T)
define("linalg_vector_norm", "self ord=2 dim keepdim=false", T.norm)
define("frobenius_norm", "self dim keepdim=false", function(input, dim, keepdim)
  return ops.norm(input, 2, dim, keepdim)
end)
define("linalg_norm", "self ord dim keepdim=false", function(input, order, dim, keepdim)
  if type(order) == "number" and (dim and #dim or input:dim()) ~= 1 then
    error("matrix norms other than the Frobenius norm are not supported", 0)
  end
  return ops.norm(input, order ~= "fro" and order or 2, dim, keepdim)
end)
define("_weight_norm", "v g dim=0", function(v, g, dim)
  local dims = arrays.range(1, v:dim())
  if dim ~= -1 then -- which means the whole tensor
    table.remove(dims, dim)
  end
  return v * (g / ops.norm(v, 2, dims, true))
end)

define("sort", "self dim=-1 descending=false stable", function(input, dim, descending)
  return { T.sort(input, dim, descending) }
end)
define("topk", "self k dim=-1 largest=true sorted=true", function(...)
  return { T.topk(...) }
end)
define("multinomial", "self num_samples replacement=false", T)
