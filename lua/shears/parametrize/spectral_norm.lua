-- Spectral normalization (Miyato et al., 2018): divides the weight by its largest singular value, which is
-- estimated by power iteration.
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local autograd = require "shears.tensor.autograd"
local chain = require "shears.module.chain"
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local errors = require "shears.base.errors"
local functions = require("shears.tensor").functions
local evaluation = require "shears.module.evaluation"
local slots = require "shears.module.slots"

local INITIAL_ITERATION_COUNT <const> = 15

---@class shears.SpectralNorm: shears.Module
---@field dim integer the dimension that indexes the rows
---@field eps number
---@field is_registering boolean? the estimates are those of the weight that `right_inverse` receives
---@field n_power_iterations integer
---@field _u shears.Tensor? the estimate of the first left singular vector; a weight of one dimension needs none
---@field _v shears.Tensor? the estimate of the first right singular vector
local SpectralNorm = Module:extend "SpectralNorm"

---@param weight shears.Tensor
---@param settings {dim: integer, eps: number, n_power_iterations: integer}
function SpectralNorm:init(weight, settings)
  self.dim, self.eps, self.n_power_iterations = settings.dim, settings.eps, settings.n_power_iterations
  if weight:dim() > 1 then
    local matrix = self:to_matrix(weight)
    self:register_buffer("_u", self:normalize(functions.randn(matrix:size(1))))
    self:register_buffer("_v", self:normalize(functions.randn(matrix:size(2))))
    self:run_power_iteration(matrix, INITIAL_ITERATION_COUNT)
  end
end

---@return boolean
function SpectralNorm:is_pure()
  return not (self.training and self._u)
end

---@param weight shears.Tensor
---@return shears.Tensor
function SpectralNorm:to_matrix(weight)
  return weight:movedim(self.dim, 1):flatten(2)
end

---@param vector shears.Tensor
---@return shears.Tensor
function SpectralNorm:normalize(vector)
  return vector / vector:norm():clamp { min = self.eps }
end

---Returns the normalized `product`, or `old` if it is zero or NaN: the iteration cannot recover from those.
---@param old shears.Tensor
---@param product shears.Tensor
---@return shears.Tensor
function SpectralNorm:update_estimate(old, product)
  local new = self:normalize(product)
  return functions.where(new:norm():gt(0), new, old)
end

---@param matrix shears.Tensor
---@param count integer
function SpectralNorm:run_power_iteration(matrix, count)
  local _ <close> = autograd.no_grad()
  local u, v = assert(self._u), assert(self._v)
  for _ = 1, count do
    u = self:update_estimate(u, matrix:matmul(v))
    v = self:update_estimate(v, u:matmul(matrix))
  end
  self._u:copy_(u)
  self._v:copy_(v)
end

---@param weight shears.Tensor
---@return shears.Tensor
function SpectralNorm:forward(weight)
  if not self._u then
    return self:normalize(weight)
  end
  local matrix = self:to_matrix(weight)
  if self.training then
    self:run_power_iteration(matrix, self.n_power_iterations)
  end
  -- The vectors are cloned, since another forward call may overwrite them before the backward pass.
  local sigma = self._u:clone():dot(matrix:matmul(self._v:clone()))
  return weight / (sigma + sigma:eq(0))
end

---Estimates the singular vectors of an assigned weight, which may be unrelated to those of the previous one.
---@param weight shears.Tensor
---@return shears.Tensor
function SpectralNorm:right_inverse(weight)
  if self._u and not self.is_registering then
    self:run_power_iteration(self:to_matrix(weight), INITIAL_ITERATION_COUNT)
  end
  return weight
end

---@return string
function SpectralNorm:extra_repr()
  return ("dim=%d, n_power_iterations=%d"):format(self.dim, self.n_power_iterations)
end

local parse = arguments.create_parser("spectral_norm", {
  { "module", "module" },
  { "name", "string", "weight" },
  { "n_power_iterations", "size", 1 },
  { "eps", "positive", 1e-12 },
  { "dim", "position?" },
})

---Divides a weight by its largest singular value, as a matrix whose rows run along `dim`: by default, along the
---layer's outputs.
---@param ... any module, name, n_power_iterations, eps, dim
---@return shears.Module module
local function spectral_norm(...)
  local args = parse(...)
  local module = args.module
  local slot = slots.find(module, args.name, "spectral_norm")
  local weight = evaluation.read_slot(slot, "unmasked")
  if weight:dim() == 0 or not weight:is_floating_point() then
    errors.raise_expected(slot:get_label(), "floats of one or more dimensions for spectral_norm", weight)
  end
  local layout = module.weight_layout and module:weight_layout(args.name) or {}
  args.dim = composite_helpers.check_dim(slot:get_label(), weight, args.dim or layout.output_dim or 1)
  local link = SpectralNorm(weight, args)
  local reserve <close> = core.reserve_memory()
  link.is_registering = true
  chain.append(slot, link:eval())
  reserve:open()
  link.is_registering = nil
  link:train(module.training)
  return module
end

return { apply = spectral_norm, SpectralNorm = SpectralNorm }
