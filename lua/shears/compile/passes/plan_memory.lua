-- Assigns frame offsets to buffers by liveness, so that buffers with disjoint lifetimes share memory.
local opcodes = require "shears.compile.opcodes"

local CACHE_LINE = 16 -- floats

---@class shears.compile.Lifetime
---@field buffer shears.compile.Buffer
---@field first integer the first instruction that uses it; 0 for an input
---@field last integer

---@param program shears.compile.Program
---@return shears.compile.Lifetime[] lifetimes sorted by `first`
local function find_lifetimes(program)
  local lifetimes, by_buffer = {}, {}
  local function record_use(buffer, time)
    if not by_buffer[buffer] then
      by_buffer[buffer] = { buffer = buffer, first = time }
      lifetimes[#lifetimes + 1] = by_buffer[buffer]
    end
    by_buffer[buffer].last = time
  end
  for _, buffer in ipairs(program:list_live_in()) do
    record_use(buffer, 0)
  end
  for time, instruction in ipairs(program.instructions) do
    for _, name in ipairs(opcodes[instruction.opcode].operands) do
      local operand = instruction[name]
      if operand and not operand.buffer.values then
        record_use(operand.buffer, time)
      end
    end
  end
  for _, buffer in ipairs(program:list_live_out()) do
    record_use(buffer, #program.instructions + 1)
  end
  return lifetimes
end

---A free range of the frame, in floats. A list of gaps is sorted, and its last gap is unbounded.
---@alias shears.compile.Gap {first: integer, size: number}

---First-fit allocation.
---@param gaps shears.compile.Gap[]
---@param size integer
---@return integer offset
local function allocate(gaps, size)
  local index = 1
  while gaps[index].size < size do
    index = index + 1
  end
  local gap = gaps[index]
  gap.first, gap.size = gap.first + size, gap.size - size
  if gap.size == 0 then
    table.remove(gaps, index)
  end
  return gap.first - size
end

---Frees `gap`, and merges it with adjacent gaps.
---@param gaps shears.compile.Gap[]
---@param gap shears.compile.Gap
local function release(gaps, gap)
  local index = 1
  while gaps[index].first < gap.first do
    index = index + 1
  end
  table.insert(gaps, index, gap)
  for next_index = index + 1, math.max(index, 2), -1 do
    local previous = gaps[next_index - 1]
    if previous.first + previous.size == gaps[next_index].first then
      previous.size = previous.size + table.remove(gaps, next_index).size
    end
  end
end

---@param program shears.compile.Program
return function(program)
  local size, gaps = 0, { { first = 0, size = math.huge } }
  local freed_after, current_time = {}, 0 -- by instruction: the gaps that are freed after it
  for _, lifetime in ipairs(find_lifetimes(program)) do
    for time = current_time, lifetime.first - 1 do
      for _, gap in ipairs(freed_after[time] or {}) do
        release(gaps, gap)
      end
    end
    local floats = lifetime.buffer.bytes and (lifetime.buffer.size + 3) // 4 or lifetime.buffer.size
    local aligned_size = (floats + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
    local offset = allocate(gaps, aligned_size)
    current_time, freed_after[lifetime.last] = lifetime.first, freed_after[lifetime.last] or {}
    if aligned_size > 0 then
      table.insert(freed_after[lifetime.last], { first = offset, size = aligned_size })
    end
    lifetime.buffer.frame_offset, size = offset, math.max(size, offset + floats)
  end
  program.frame_size = size
end
