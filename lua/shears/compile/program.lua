-- The compiler's intermediate representation: a list of instructions, and its ports. Each method that emits a
-- result puts the operands in the layout that the runtime needs.
local MAX_INSTRUCTIONS = require("shears.graph.graph").MAX_NODES
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local opcodes = require "shears.compile.opcodes"
local view = require "shears.compile.view"

---Its operands and arguments are the fields that its opcode names; these are the common ones.
---@class shears.compile.Instruction
---@field opcode string
---@field output shears.compile.View
---@field input shears.compile.View
---@field left shears.compile.View
---@field right shears.compile.View
---@field bias shears.compile.View? a layer's: a dense constant, with a value for each row of the matrix
---@field residual shears.compile.View?
---@field kind string? the name of the opcode's function, or of a layer's activation
---@field alpha number? of the activation
---@field beta number?
---@field matrix shears.compile.Matrix only a layer has one
---@field window {y: shears.compile.Axis, x: shears.compile.Axis}?
---@field quantization shears.compile.Quantization? for a layer, of its input
---@field is_part boolean? a copy of one part of a concatenation
---@field [string] any

---@class shears.compile.Port: shears.Port
---@field role "input"|"output"|"state"
---@field view shears.compile.View dense, and in the frame

---@alias shears.compile.Operand shears.compile.View|number

---@class shears.compile.Program
---@field instructions shears.compile.Instruction[]
---@field ports shears.compile.Port[]
---@field is_parameter table<string, boolean> by the name of a constant
---@field frame_size integer? in floats, once memory is planned
local Program = {}
Program.__index = Program

---@return shears.compile.Program
function Program.new()
  return setmetatable({ instructions = {}, ports = {}, is_parameter = {} }, Program)
end

---@param ports shears.compile.Port[]
---@param excluded_role string
---@return shears.compile.Buffer[]
local function list_port_buffers(ports, excluded_role)
  local buffers = {}
  for _, port in ipairs(ports) do
    buffers[#buffers + 1] = port.role ~= excluded_role and port.view.buffer or nil
  end
  return buffers
end

---@return shears.compile.Buffer[] buffers that hold values before the first instruction
function Program:list_live_in()
  return list_port_buffers(self.ports, "output")
end

---@return shears.compile.Buffer[] buffers that are read after the last instruction
function Program:list_live_out()
  return list_port_buffers(self.ports, "input")
end

---@return shears.compile.Matrix[] matrices in order of first use
function Program:list_matrices()
  local matrices, is_listed = {}, {}
  for _, instruction in ipairs(self.instructions) do
    local matrix = instruction.matrix
    if matrix and not is_listed[matrix] then
      matrices[#matrices + 1], is_listed[matrix] = matrix, true
    end
  end
  return matrices
end

---Counts the reads and writes of each buffer, including its read as a port, and the uses of each matrix.
---@return table<table, integer>
function Program:count_uses()
  local use_counts = {}
  local function count_use(key)
    if key then
      use_counts[key] = (use_counts[key] or 0) + 1
    end
  end
  for _, buffer in ipairs(self:list_live_out()) do
    count_use(buffer)
  end
  for _, instruction in ipairs(self.instructions) do
    for _, name in ipairs(opcodes[instruction.opcode].operands) do
      count_use(instruction[name] and instruction[name].buffer)
    end
    count_use(instruction.matrix)
  end
  return use_counts
end

---Removes the instructions that are not in `is_kept`.
---@param is_kept table<shears.compile.Instruction, boolean>
function Program:retain(is_kept)
  local kept = {}
  for _, instruction in ipairs(self.instructions) do
    kept[#kept + 1] = is_kept[instruction] and instruction or nil
  end
  self.instructions = kept
end

---Moves each operand whose buffer has an entry in `destinations` into that view.
---@param instruction shears.compile.Instruction
---@param destinations table<shears.compile.Buffer, shears.compile.View>
function Program.redirect_operands(instruction, destinations)
  for _, name in ipairs(opcodes[instruction.opcode].operands) do
    while instruction[name] and destinations[instruction[name].buffer] do
      instruction[name] = view.rebase(instruction[name], destinations[instruction[name].buffer])
    end
  end
end

---@param operands shears.compile.Operand[]
---@return integer[]
local function broadcast_shape(operands)
  local shape = {}
  for _, operand in ipairs(operands) do
    local operand_shape = type(operand) == "number" and {} or operand.shape
    while #shape < #operand_shape do
      table.insert(shape, 1, 1)
    end
    for dim, size in ipairs(operand_shape) do
      if size ~= 1 then
        shape[#shape - #operand_shape + dim] = size
      end
    end
  end
  return shape
end

---Raises if `count` more instructions would exceed MAX_INSTRUCTIONS.
---@param count integer
function Program:check_capacity(count)
  if #self.instructions + count > MAX_INSTRUCTIONS then
    errors.fail("compile: the plan exceeds the limit of %d steps", MAX_INSTRUCTIONS)
  end
end

---Appends `instruction`, unless its output is empty.
---@param instruction table
---@return shears.compile.View output
function Program:emit(instruction)
  if arrays.product(instruction.output.shape) > 0 then
    self:check_capacity(1)
    table.insert(self.instructions, instruction)
  end
  return instruction.output
end

---Emits an elementwise instruction, whose inputs may be numbers and are broadcast to its output.
---@param instruction table
---@return shears.compile.View output
function Program:elementwise(instruction)
  for _, name in ipairs(opcodes[instruction.opcode].inputs) do
    instruction[name] = view.expand(view.from_operand(instruction[name]), instruction.output.shape)
  end
  return self:emit(instruction)
end

---@param target shears.compile.View
---@param source shears.compile.Operand
---@return shears.compile.View target
function Program:copy(target, source)
  return self:elementwise { opcode = "copy", output = target, input = source }
end

---Returns `source` if its dimensions from `first` on are dense, else a dense copy.
---@param source shears.compile.View
---@param first integer?
---@return shears.compile.View
function Program:make_dense(source, first)
  if view.is_dense(source, first) then
    return source
  end
  return self:copy(view.allocate(source.shape), source)
end

---@param source shears.compile.View
---@param shape integer[]
---@return shears.compile.View
function Program:reshape(source, shape)
  if table.concat(source.shape, " ") == table.concat(shape, " ") then
    return source
  end
  source = self:make_dense(source)
  return view.dense(source.buffer, shape, source.offset)
end

---Merges the dimensions `dims` into one dense last dimension.
---@param source shears.compile.View
---@param dims integer[]
---@return shears.compile.View
function Program:flatten_to_last(source, dims)
  local moved = view.move_last(source, dims)
  local first = #moved.shape - #dims + 1
  return view.flatten(self:make_dense(moved, first), first)
end

---@param name string
---@param input shears.compile.View
---@param alpha number?
---@param beta number?
---@return shears.compile.View
function Program:unary(name, input, alpha, beta)
  local instruction = { opcode = "unary", kind = name, alpha = alpha, beta = beta }
  instruction.output, instruction.input = view.allocate(input.shape), self:make_dense(input)
  return self:emit(instruction)
end

-- These are evaluated at compile time if both operands are constants.
local IS_FOLDABLE = { add = true, sub = true, mul = true, div = true, pow = true }

---@param name string
---@param left shears.compile.Operand
---@param right shears.compile.Operand
---@return shears.compile.View
function Program:binary(name, left, right)
  local first, second = view.from_operand(left), view.from_operand(right)
  if IS_FOLDABLE[name] and first.buffer.values and second.buffer.values then
    return view.constant(core.ops[name](view.get_values(first), view.get_values(second)))
  end
  local output = view.allocate(broadcast_shape { first, second })
  return self:elementwise { opcode = "binary", kind = name, output = output, left = first, right = second }
end

local BYTE_MINIMUMS = { uint8 = 0, int8 = -128 }

---Emits the conversion of `input` from the dtype `from` to `to`. A plan stores all dtypes as floats.
---@param input shears.compile.View
---@param from string
---@param to string
---@return shears.compile.View
function Program:cast(input, from, to)
  if from == to or from == "bool" or to:find "float" then
    return input
  elseif to == "bool" then
    return self:binary("ne", input, 0)
  end
  local lowest = BYTE_MINIMUMS[to]
  local integers = from:find "float" and self:unary("trunc", input) or input
  if not lowest then
    return integers
  end
  return self:binary("add", self:binary("remainder", self:binary("sub", integers, lowest), 256), lowest)
end

---@param condition shears.compile.View
---@param if_true shears.compile.Operand
---@param if_false shears.compile.Operand
---@return shears.compile.View
function Program:select(condition, if_true, if_false)
  local output = view.allocate(broadcast_shape { condition, if_true, if_false })
  return self:elementwise {
    opcode = "select",
    output = output,
    condition = condition,
    if_true = if_true,
    if_false = if_false,
  }
end

---@param name "uniform"|"normal"
---@param shape integer[]
---@return shears.compile.View
function Program:random(name, shape)
  return self:emit { opcode = "random", kind = name, output = view.allocate(shape) }
end

---The result keeps `dims`, with size 1.
---@param name string
---@param input shears.compile.View
---@param dims integer[]
---@return shears.compile.View
function Program:reduce(name, input, dims)
  local vectors = self:flatten_to_last(input, dims)
  local output = view.allocate_like(vectors, 1)
  self:emit { opcode = "reduce", kind = name, output = output, input = vectors }
  local shape = view.slice(input.shape)
  for _, dim in ipairs(dims) do
    shape[dim] = shape[dim] and 1
  end
  return view.dense(output.buffer, shape)
end

---Applies an instruction that maps a vector to a vector, such as softmax, along the merged dimensions `dims`.
---@param instruction table without its operands
---@param input shears.compile.View
---@param dims integer[] in ascending order
---@return shears.compile.View
function Program:map_along(instruction, input, dims)
  instruction.input = self:flatten_to_last(input, dims)
  instruction.output = view.allocate(instruction.input.shape)
  local output = self:emit(instruction)
  -- Invert the permutation: `move_last` on strides 1..n yields the original index of each dimension.
  local result = view.dense(output.buffer, input.shape)
  result.strides = arrays.range(1, #input.shape)
  local moved = view.move_last(result, dims)
  local dense = view.dense(output.buffer, moved.shape)
  for index = 1, #input.shape do
    result.strides[moved.strides[index]] = dense.strides[index]
  end
  return result
end

---Emits dot products along the last dimension. The other dimensions broadcast.
---@param left shears.compile.View
---@param right shears.compile.View
---@return shears.compile.View
function Program:dot(left, right)
  local shape = broadcast_shape { left, right }
  left = view.expand(self:make_dense(left, #left.shape), shape)
  right = view.expand(self:make_dense(right, #right.shape), shape)
  return self:emit { opcode = "dot", output = view.allocate_like(left, 1), left = left, right = right }
end

local MAX_DOT_ROWS = 2 -- up to this many rows, dot products are faster than transposing `right`

---Batched matrix product; the batch dimensions broadcast.
---@param left shears.compile.View
---@param right shears.compile.View
---@return shears.compile.View
function Program:matmul(left, right)
  local rows, depth, columns = left.shape[#left.shape - 1], left.shape[#left.shape], right.shape[#right.shape]
  local vectors = view.move_last(right, { #right.shape - 1 })
  if (rows <= MAX_DOT_ROWS or columns == 1) and view.is_dense(vectors, #vectors.shape) then
    local left_rows = view.insert(self:make_dense(left, #left.shape), #left.shape)
    local products = self:dot(left_rows, view.insert(vectors, #vectors.shape - 1))
    return view.select(products, #products.shape, 1)
  end
  local left_batch = view.allocate(view.slice(left.shape, 1, #left.shape - 2))
  local right_batch = view.allocate(view.slice(right.shape, 1, #right.shape - 2))
  local batch_shape = broadcast_shape { left_batch, right_batch }
  local function append_dims(height, width)
    return arrays.extend(view.slice(batch_shape), { height, width })
  end
  return self:emit {
    opcode = "matmul",
    output = view.allocate(append_dims(rows, columns)),
    left = view.expand(left, append_dims(rows, depth)),
    right = view.expand(right, append_dims(depth, columns)),
    factor = 1,
  }
end

return Program
