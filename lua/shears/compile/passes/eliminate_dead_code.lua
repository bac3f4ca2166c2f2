-- Removes the instructions whose results reach no output or state.
local arrays = require "shears.base.arrays"
local opcodes = require "shears.compile.opcodes"

---@param program shears.compile.Program
---@return boolean is_changed
return function(program)
  local is_needed, instructions = arrays.to_set(program:list_live_out()), program.instructions
  local is_live = {}
  for index = #instructions, 1, -1 do
    local instruction = instructions[index]
    if is_needed[instruction.output.buffer] then
      is_live[instruction] = true
      for _, name in ipairs(opcodes[instruction.opcode].inputs) do
        if instruction[name] then
          is_needed[instruction[name].buffer] = true
        end
      end
    end
  end
  program:retain(is_live)
  return #program.instructions < #instructions
end
