-- Builds the parts of a version 1 plan file from docs/formats.md, independently of the plan writer.
local plan_bytes = {}

local function crc32(bytes)
  local crc = 0xFFFFFFFF
  for index = 1, #bytes do
    crc = crc ~ bytes:byte(index)
    for _ = 1, 8 do
      crc = (crc >> 1) ~ (0xEDB88320 * (crc & 1))
    end
  end
  return crc ~ 0xFFFFFFFF
end

function plan_bytes.pack_list(...)
  return ("<I4"):pack(select("#", ...)) .. table.concat { ... }
end

-- A dense 1-D operand.
function plan_bytes.pack_vector(space, offset, length)
  return ("<BBI4I4I4"):pack(space, 1, offset, length, 1)
end

-- Prepends the header (magic, checksum, version, size) to `body`.
function plan_bytes.pack_file(body, version)
  local checked = ("<I4I8"):pack(version or 1, 24 + #body) .. body
  return "\x89SHEARS\n" .. ("<I4"):pack(crc32(checked)) .. checked
end

return plan_bytes
