-- Lays out the parts of a concatenation inside it, so that they are computed there and need no copy.
local arrays = require "shears.base.arrays"
local view = require "shears.compile.view"

---@param program shears.compile.Program
return function(program)
  local is_port = arrays.to_set(program:list_live_in(), arrays.to_set(program:list_live_out()))
  local destinations, is_kept = {}, {}
  for _, instruction in ipairs(program.instructions) do
    local target, source = instruction.output, instruction.input
    local buffer = instruction.is_part and view.is_dense(target) and view.is_whole(source) and source.buffer
    local is_movable = buffer and not (is_port[buffer] or destinations[buffer] or buffer.values)
    if
      buffer
      and is_movable
      and buffer.bytes == target.buffer.bytes
      and not (buffer.is_mutated or target.buffer.is_mutated)
    then
      destinations[buffer] = target
    else
      is_kept[instruction] = true
    end
  end
  program:retain(is_kept)
  for _, instruction in ipairs(program.instructions) do
    program.redirect_operands(instruction, destinations)
  end
end
