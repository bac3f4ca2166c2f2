-- The instruction set, by name, as `OPCODES` in src/runtime/program.h declares it.
local core = require "shears.core"

---@class shears.compile.Opcode
---@field name string
---@field code integer
---@field depth integer the number of trailing dimensions in which its operands may differ
---@field operands string[] their names, in file order; "output" first
---@field inputs string[] the operands after the output
---@field integers string[]
---@field reals string[]
---@field is_optional table<string, boolean> by the name of an operand or a real
---@field kinds string[] the names of its functions; a code is an index less 1
---@field kind_codes table<string, integer> by name

---@type table<string, shears.compile.Opcode>
local opcodes = {}

for _, opcode in ipairs(core.list_opcodes()) do
  opcode.is_optional, opcode.kind_codes = {}, {}
  for _, field in ipairs { "operands", "integers", "reals", "kinds" } do
    local names = {}
    for name, mark in opcode[field]:gmatch "([%w_]+)(%??)" do
      names[#names + 1], opcode.is_optional[name] = name, mark == "?" or nil
    end
    opcode[field] = names
  end
  for index, name in ipairs(opcode.kinds) do
    opcode.kind_codes[name] = index - 1
  end
  opcode.inputs = { table.unpack(opcode.operands, 2) }
  opcodes[opcode.name] = opcode
end

return opcodes
