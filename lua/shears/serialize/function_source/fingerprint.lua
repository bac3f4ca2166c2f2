-- The fingerprint of a Lua function: its stripped dump, less the parts that depend on its enclosing code.
-- Those are its lines, where its own upvalues came from, and whether an upvalue was declared `<const>`.
local dump = string.dump

local SIZES_OFFSET = 13 -- after the signature, the version, the format and six bytes that detect conversion
local INTEGER, FLOAT, SHORT_STRING, LONG_STRING = 3, 19, 4, 20
local UPVALUE_SIZE, DEBUG_COUNTS = 3, 4

---@param fn function
---@return string
return function(fn)
  local bytes, parts = dump(fn, true), {}
  local instruction_size, integer_size, float_size = bytes:byte(SIZES_OFFSET, SIZES_OFFSET + 2)
  local position = SIZES_OFFSET + 3 + integer_size + float_size + 1

  local function copy_bytes(count)
    parts[#parts + 1], position = bytes:sub(position, position + count - 1), position + count
  end

  local function read_size()
    local size = 0
    repeat
      local byte = bytes:byte(position)
      size, position = size << 7 | byte & 0x7F, position + 1
    until byte >= 0x80
    return size
  end

  local function copy_size()
    local size = read_size()
    parts[#parts + 1] = size .. ":"
    return size
  end

  local function copy_constant()
    local tag = bytes:byte(position)
    copy_bytes(1)
    if tag == INTEGER or tag == FLOAT then
      copy_bytes(tag == INTEGER and integer_size or float_size)
    elseif tag == SHORT_STRING or tag == LONG_STRING then
      copy_bytes(copy_size() - 1)
    end
  end

  local function copy_function(is_nested)
    for _ = 1, 3 do -- the chunk name, which is stripped, and the first and last line
      read_size()
    end
    copy_bytes(3) -- the number of parameters, whether there are more, and the size of the stack
    copy_bytes(copy_size() * instruction_size)
    for _ = 1, copy_size() do
      copy_constant()
    end
    for _ = 1, copy_size() do
      local after = position + UPVALUE_SIZE
      copy_bytes(is_nested and UPVALUE_SIZE - 1 or 0)
      position = after
    end
    for _ = 1, copy_size() do
      copy_function(true)
    end
    position = position + DEBUG_COUNTS
  end

  copy_function(false)
  return table.concat(parts)
end
