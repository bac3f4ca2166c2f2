-- `sh.onnx`: custom operators for ONNX import.
local arguments = require "shears.base.arguments"
local operator = require "shears.onnx.operator"

local onnx = {}

local parse_register = arguments.create_parser(
  "onnx.register",
  { { "op_type", "string" }, { "compute", "function?" }, { "domain", "string?" } }
)

---Registers an operator for files that are loaded later; nil for `compute` removes the registration.
---`compute` takes a table of the node's attributes followed by its inputs, and returns its outputs. The
---option `domain` is the operator's domain, by default the standard ONNX domain.
function onnx.register(...)
  local args = parse_register(...)
  operator.register(operator.get_full_name(args.domain, args.op_type), args.compute)
end

return onnx
