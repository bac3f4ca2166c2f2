-- The byte mutator that replaces libFuzzer's in seeded runs. Uses math.random.
local random = math.random

local BOUNDARY_VALUES = {
  0,
  1,
  2,
  8,
  9,
  0x7F,
  0x80,
  0xFF,
  0xFFFF,
  1 << 24,
  (1 << 31) - 1,
  1 << 31,
  1 << 32,
  math.maxinteger,
  -1,
}

local function splice(bytes, offset, count, replacement)
  return bytes:sub(1, offset - 1) .. replacement .. bytes:sub(offset + count)
end

local function overwrite(bytes, offset, replacement)
  return splice(bytes, offset, #replacement, replacement)
end

local function pick_substring(bytes)
  local from = random(#bytes)
  return bytes:sub(from, from + random(0, 15))
end

local MUTATIONS = {
  function(bytes, offset)
    return overwrite(bytes, offset, string.char(bytes:byte(offset) ~ 1 << random(0, 7)))
  end,
  function(bytes, offset)
    return overwrite(bytes, offset, string.char((bytes:byte(offset) + random(0, 1) * 2 - 1) % 256))
  end,
  function(bytes, offset)
    return overwrite(
      bytes,
      offset,
      ("<i8"):pack(BOUNDARY_VALUES[random(#BOUNDARY_VALUES)]):sub(1, 1 << random(0, 3))
    )
  end,
  function(bytes, offset)
    local first, last = bytes:find("%d+", offset)
    return first
        and splice(bytes, first, last - first + 1, tostring(BOUNDARY_VALUES[random(#BOUNDARY_VALUES)]))
      or bytes:sub(1, offset - 1)
  end,
  function(bytes, offset)
    return overwrite(bytes, offset, pick_substring(bytes))
  end,
  function(bytes, offset)
    return splice(bytes, offset, 0, pick_substring(bytes))
  end,
  function(bytes, offset)
    return splice(bytes, offset, random(8), "")
  end,
}

return function(bytes)
  repeat
    bytes = bytes == "" and string.char(random(0, 255))
      or MUTATIONS[random(#MUTATIONS)](bytes, random(#bytes))
  until random(3) > 1
  return bytes
end
