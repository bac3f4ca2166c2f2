-- Gradient clipping, exported in `sh.nn.utils`.
local arguments = require "shears.base.arguments"
local checks = require "shears.optim.checks"
local core = require "shears.core"
local errors = require "shears.base.errors"
local tensor = require "shears.tensor"

local clipping = {}

local parse_norm = arguments.create_parser("clip_grad_norm_", {
  { "parameters", "tensor|array" },
  { "max_norm", "number" },
  { "norm_type", "number", 2 },
  { "error_if_nonfinite", "boolean", false },
})

---Scales the gradients in place, so that their norm, as one vector, is at most `max_norm`.
---@param ... any parameters, max_norm, norm_type = 2, error_if_nonfinite = false
---@return shears.Tensor norm the norm before clipping
function clipping.clip_grad_norm_(...)
  local args = parse_norm(checks.reject_model("clip_grad_norm_: parameters", ...))
  local parameters = checks.check_each("clip_grad_norm_: parameters", args.parameters, "tensor")
  checks.check_bound("clip_grad_norm_: max_norm", args.max_norm)
  if args.norm_type <= 0 then
    errors.raise_expected("clip_grad_norm_: norm_type", "a number above 0, or math.huge", args.norm_type)
  end
  local norm = core.compute_gradient_norm(parameters, args.norm_type)
  if args.error_if_nonfinite and not checks.is_finite(norm) then
    errors.fail("clip_grad_norm_: the gradient norm is not finite: %s", norm)
  end
  local result = tensor.functions.tensor(norm)
  local factor = args.max_norm / (norm + 1e-6)
  if factor < 1 or norm ~= norm then
    core.scale_gradients(parameters, factor)
  end
  return result
end

local parse_value = arguments.create_parser(
  "clip_grad_value_",
  { { "parameters", "tensor|array" }, { "clip_value", "number" } }
)

---Clamps each element of the gradients, in place, to between `-clip_value` and `clip_value`.
---@param ... any parameters, clip_value
function clipping.clip_grad_value_(...)
  local args = parse_value(checks.reject_model("clip_grad_value_: parameters", ...))
  local parameters = checks.check_each("clip_grad_value_: parameters", args.parameters, "tensor")
  checks.check_bound("clip_grad_value_: clip_value", args.clip_value)
  core.clamp_gradients(parameters, args.clip_value)
end

return clipping
