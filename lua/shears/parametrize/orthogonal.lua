-- Weights with orthonormal columns, or orthonormal rows if they are wide. Wide matrices are transposed first.
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local chain = require "shears.module.chain"
local errors = require "shears.base.errors"
local functions = require("shears.tensor").functions
local linalg = require "shears.tensor.linalg"
local maps = require "shears.base.maps"
local slots = require "shears.module.slots"

---@param matrix shears.Tensor
---@param condition boolean
---@return shears.Tensor
local function transpose_if(matrix, condition)
  return condition and matrix.mT or matrix
end

---Returns 1 or -1 for each column, never 0, even if weight decay has shrunk the diagonal to 0.
---@param matrix shears.Tensor
---@return shears.Tensor
local function get_diagonal_signs(matrix)
  return 1 - 2 * matrix:diagonal(0, -2, -1):lt(0):float()
end

---Pads `tall` to a square matrix with columns from `create`.
---@param tall shears.Tensor
---@param create fun(shape: integer[]): shears.Tensor
---@return shears.Tensor
local function pad_to_square(tall, create)
  local shape = { table.unpack(tall.shape) }
  shape[#shape] = tall:size(-2) - tall:size(-1)
  return shape[#shape] == 0 and tall or functions.cat({ tall, create(shape) }, -1)
end

---The skew-symmetric matrix that has the elements of `tall` under its diagonal.
---@param tall shears.Tensor
---@return shears.Tensor
local function to_skew_symmetric(tall)
  local lower = pad_to_square(tall:tril(-1), functions.zeros)
  return lower - lower.mT
end

---Each function maps any tall matrix to one with orthonormal columns.
---@type table<string, fun(tall: shears.Tensor): shears.Tensor>
local ORTHOGONAL_MAPS = {}

function ORTHOGONAL_MAPS.matrix_exp(tall)
  return linalg.matrix_exp(to_skew_symmetric(tall)):narrow(-1, 1, tall:size(-1))
end

function ORTHOGONAL_MAPS.cayley(tall)
  local half, identity = to_skew_symmetric(tall) / 2, functions.eye(tall:size(-2))
  return linalg.solve(identity - half, (identity + half):narrow(-1, 1, tall:size(-1)))
end

function ORTHOGONAL_MAPS.householder(tall)
  local reflectors = tall:tril(-1)
  local tau = 2 / (1 + reflectors:square():sum(-2))
  return linalg.householder_product(reflectors, tau) * get_diagonal_signs(tall):unsqueeze(-2)
end

---@class shears.Orthogonal: shears.Module
---@field orthogonal_map string
---@field base shears.Tensor? the square orthogonal matrix that the map's result is multiplied by
local Orthogonal = Module:extend "Orthogonal"
Orthogonal.pure = true

---@param orthogonal_map string
---@param base shears.Tensor?
function Orthogonal:init(orthogonal_map, base)
  self.orthogonal_map = orthogonal_map
  if base then
    self:register_buffer("base", base)
  end
end

---@param original shears.Tensor
---@return shears.Tensor
function Orthogonal:forward(original)
  local is_wide = original:size(-2) < original:size(-1)
  local columns = ORTHOGONAL_MAPS[self.orthogonal_map](transpose_if(original, is_wide))
  return transpose_if(self.base and self.base:matmul(columns) or columns, is_wide)
end

---@return string
function Orthogonal:extra_repr()
  return "orthogonal_map=" .. self.orthogonal_map
end

---With a base or the Householder map, a value can be assigned. The weight becomes the Q of the value's QR
---decomposition, with signs such that an orthogonal value is unchanged.
---@class shears.InvertibleOrthogonal: shears.Orthogonal
local InvertibleOrthogonal = Orthogonal:extend "InvertibleOrthogonal"

---@param weight shears.Tensor
---@return shears.Tensor
function InvertibleOrthogonal:right_inverse(weight)
  if not weight:isfinite():all():item() then
    errors.fail "expected finite elements"
  end
  local is_wide = weight:size(-2) < weight:size(-1)
  local tall = transpose_if(weight, is_wide):float()
  if self.base then
    local q, r = linalg.qr(pad_to_square(tall, functions.randn))
    self.base:copy_(q * get_diagonal_signs(r):unsqueeze(-2))
    -- Every map converts this original to the identity.
    return functions.eye(weight:size(-2), weight:size(-1)):expand(weight.shape):neg()
  end
  -- The map reflects a column that LAPACK leaves unchanged (tau = 0), so its sign is flipped to compensate.
  local reflectors, tau = tall:geqrf()
  reflectors:diagonal(0, -2, -1):copy_(get_diagonal_signs(reflectors) * (1 - 2 * tau:eq(0):float()))
  return transpose_if(reflectors, is_wide):contiguous()
end

local parse = arguments.create_parser("orthogonal", {
  { "module", "module" },
  { "name", "string", "weight" },
  { "orthogonal_map", "string?" },
  { "use_trivialization", "boolean", true },
})

---Keeps a matrix, or each of a batch, orthogonal. The default map is "matrix_exp" for a square one, and else
---"householder".
---@param ... any module, name, orthogonal_map, use_trivialization
---@return shears.Module module
local function orthogonal(...)
  local args = parse(...)
  local slot = slots.find(args.module, args.name, "orthogonal")
  local shape = { table.unpack(slot:shape()) }
  local rank = #shape
  if rank < 2 then
    local message = "%s: expected a matrix or a batch of them for orthogonal, got shape %s"
    errors.fail(message, slot:get_label(), slot:shape())
  end
  local map = args.orthogonal_map or shape[rank - 1] == shape[rank] and "matrix_exp" or "householder"
  arguments.check("orthogonal: orthogonal_map", map, maps.sorted_keys(ORTHOGONAL_MAPS))

  local size = math.max(shape[rank - 1], shape[rank])
  shape[rank - 1], shape[rank] = size, size
  local base = args.use_trivialization and functions.eye(size):expand(shape):clone() or nil
  local class = (base or map == "householder") and InvertibleOrthogonal or Orthogonal
  -- After other links the originals are reused, so `unsafe` skips the inverse, which overwrites `base`.
  chain.append(slot, class(map, base):train(args.module.training), slot:has_links())
  return args.module
end

return { apply = orthogonal, Orthogonal = Orthogonal, InvertibleOrthogonal = InvertibleOrthogonal }
