-- Helpers shared by the fuzz targets in parsers/.
local native = require "native"
local sh = require "shears"

local fuzz_helpers = { crc32 = native.crc32, deflate = native.deflate }

-- One file for all inputs. It survives an abort, and then contains the failing input.
local temp_file = setmetatable({ path = os.tmpname() }, {
  __gc = function(self)
    os.remove(self.path)
  end,
})

function fuzz_helpers.read_file(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

--- Writes `bytes` to `path`, by default the temporary file, and returns the path.
function fuzz_helpers.write_file(bytes, path)
  path = path or temp_file.path
  os.remove(path) -- some file systems wait for the disk when a file is overwritten
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(bytes))
  return path
end

--- Returns the bytes that sh.save writes.
function fuzz_helpers.save_to_bytes(value, extension, options)
  local path = temp_file.path .. extension
  sh.save(value, path, options)
  local bytes = fuzz_helpers.read_file(path)
  os.remove(path)
  return bytes
end

function fuzz_helpers.gzip(bytes)
  return "\x1F\x8B\x08\0\0\0\0\0\0\3" .. native.deflate(bytes) .. ("<I4I4"):pack(native.crc32(bytes), #bytes)
end

--- Returns a parser's `matches` function for the file format `name`, optionally gzipped.
function fuzz_helpers.create_matcher(name)
  local format = require("shears.files." .. name)
  return function(bytes)
    return format.matches(bytes) or bytes:match "^\x1F\x8B"
  end
end

--- Returns one small tensor per dtype, in varying shapes.
function fuzz_helpers.create_tensors(dtypes)
  local shapes, tensors = { { 2, 3 }, {}, { 5 }, { 2, 1, 2, 2 }, { 3, 0 } }, {}
  for index, dtype in ipairs(dtypes) do
    tensors[index] = (sh.rand(shapes[(index - 1) % #shapes + 1]) * 100):to(dtype)
  end
  return tensors
end

--- Reads every element of every tensor in a value, through nested tables.
function fuzz_helpers.read_tensors(value, seen)
  seen = seen or {}
  if sh.is_tensor(value) then
    value:detach():to("float32"):sum()
    value:detach():clone()
    tostring(value)
  elseif type(value) == "table" and not seen[value] then
    seen[value] = true
    for _, inner in next, value do
      fuzz_helpers.read_tensors(inner, seen)
    end
  end
end

return fuzz_helpers
