-- Weight normalization (Salimans and Kingma, 2016): the weight is g * v / |v|, with one norm per index along a
-- dimension. It is in this layer because loading a state dict with `weight_g` and `weight_v` adds the link.
local Module = require "shears.module.base_class"
local arrays = require "shears.base.arrays"
local core = require "shears.core"

---As the first link, it combines the originals g and v. After other links, v is their result and g is its parameter.
---@class shears.WeightNorm: shears.Module
---@field dim integer|false
---@field g shears.Tensor?
local WeightNorm = Module:extend "WeightNorm"
WeightNorm.pure, WeightNorm.is_weight_norm = true, true

---@param dim integer|false from 1
---@param short_names boolean? the originals are named `weight_g` and `weight_v`
function WeightNorm:init(dim, short_names)
  self.dim, self.original_suffixes = dim, short_names and { "_g", "_v" } or nil
end

---@param v shears.Tensor
---@return shears.Tensor
function WeightNorm:norm(v)
  if not self.dim then
    return v:norm()
  end
  local reduced_dims = {}
  for dim = 1, v.ndim do
    if dim ~= self.dim then
      reduced_dims[#reduced_dims + 1] = dim
    end
  end
  return reduced_dims[1] and v:norm { dim = reduced_dims, keepdim = true } or v:abs()
end

---@param g shears.Tensor
---@param v shears.Tensor?
---@return shears.Tensor
function WeightNorm:forward(g, v)
  if not v then
    g, v = assert(self.g), g
  end
  local norm = self:norm(v)
  return v * (g / (norm + norm:eq(0))) -- a row of zeros stays zero, with finite gradients
end

---@param weight shears.Tensor
---@return shears.Tensor|shears.Tensor[]
function WeightNorm:right_inverse(weight)
  if not self.g then
    return { self:norm(weight), weight }
  end
  self.g = self:norm(weight)
  return weight
end

---Returns originals whose weight is 0 where `is_zeroed` is true, and unchanged elsewhere. `v` keeps its scale, which
---an optimizer's moments depend on. A fully zeroed row keeps its `v`, since it would otherwise get no gradient again.
---@param g shears.Tensor
---@param v shears.Tensor
---@param is_zeroed shears.Tensor bool
---@return shears.Tensor g
---@return shears.Tensor v
function WeightNorm:zero_elements(g, v, is_zeroed)
  local masked_v = v:masked_fill(is_zeroed, 0)
  local old_norm, new_norm = self:norm(v), self:norm(masked_v)
  return g * (new_norm / (old_norm + old_norm:eq(0))), core.ops.where(new_norm:eq(0), v, masked_v)
end

---@return string
function WeightNorm:extra_repr()
  return "dim=" .. tostring(self.dim)
end

---Infers the link from the shapes of a saved `g` and of the weight.
---@param g any
---@param shape integer[]
---@return shears.WeightNorm link
---@return integer[][] shapes that g and v must have
local function infer_link(g, shape)
  if core.is_tensor(g) and g.ndim == 0 or #shape == 0 then
    return WeightNorm(false, true), { {}, shape }
  end
  local first_shape
  for dim = 1, #shape do
    local g_shape = {}
    for i = 1, #shape do
      g_shape[i] = i == dim and shape[i] or 1
    end
    if core.is_tensor(g) and arrays.equal(g.shape, g_shape) then
      return WeightNorm(dim, true), { g_shape, shape }
    end
    first_shape = first_shape or g_shape
  end
  return WeightNorm(1, true), { first_shape, shape }
end

return { WeightNorm = WeightNorm, infer_link = infer_link }
