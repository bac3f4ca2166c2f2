-- sh.nn.functional: the operators with the flag `is_functional`, and composite functions.
local core = require "shears.core"
local namespace = require "shears.nn.namespace"

local operators = {}
for name, operator in pairs(core.operators) do
  if operator.is_functional then
    operators[name] = core.ops[name]
  end
end

return namespace.new("sh.nn.functional", {
  operators,
  (require "shears.nn.functional.activation"),
  (require "shears.nn.functional.attention").public,
  (require "shears.nn.functional.dropout"),
  (require "shears.nn.functional.embedding"),
  (require "shears.nn.functional.interpolate").public,
  (require "shears.nn.functional.normalization"),
  (require "shears.nn.functional.window").public,
})
