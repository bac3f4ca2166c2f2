-- Lowers matrix products.
local layers = require "shears.compile.layers"
local view = require "shears.compile.view"

---@type table<string, shears.compile.Rule>
local rules = {}

function rules.linear(program, args)
  return layers.linear(program, args.input, args.weight, args.bias)
end

function rules.matmul(program, args)
  local left, right = args.input, args.other
  local rank = #right.shape
  if rank == 1 then
    return layers.linear(program, left, right)
  elseif right.buffer.values and rank == 2 then
    return layers.linear(program, left, view.move_last(right, { 1 }))
  elseif left.buffer.values and #left.shape == 2 then
    return view.move_last(layers.linear(program, view.move_last(right, { rank - 1 }), left), { rank - 1 })
  end
  return program:matmul(#left.shape == 1 and view.insert(left, 1) or left, right)
end

return rules
