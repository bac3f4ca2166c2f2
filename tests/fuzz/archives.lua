-- Encodes zip archives according to PKWARE's APPNOTE. Checksums default to zero, which means "not computed".
local core = require "shears.core"
local fuzz_helpers = require "fuzz_helpers"

local archives = {}

local ZIP64_MARKER = 0xFFFFFFFF

--- A member is `{name, bytes}`. The options are `deflate`, `checksums` and `zip64`.
function archives.encode_zip(members, options)
  options = options or {}
  local body, directory = "", ""
  for _, member in ipairs(members) do
    local name, bytes = member[1], member[2]
    local payload = options.deflate and fuzz_helpers.deflate(bytes) or bytes
    local extra = options.zip64 and ("<I2I2I8I8I8"):pack(1, 24, #bytes, #payload, #body) or ""
    local checksum = options.checksums and fuzz_helpers.crc32(bytes) or 0
    local common_fields = ("<I2I2I2I4I4"):pack(45, 0, options.deflate and 8 or 0, 0, checksum)
      .. ("<I4I4I2I2"):pack(
        options.zip64 and ZIP64_MARKER or #payload,
        options.zip64 and ZIP64_MARKER or #bytes,
        #name,
        #extra
      )
    local offset_fields = ("<I2I2I2I4I4"):pack(0, 0, 0, 0, options.zip64 and ZIP64_MARKER or #body)
    directory = directory .. "PK\1\2\45\3" .. common_fields .. offset_fields .. name .. extra
    body = body .. "PK\3\4" .. common_fields .. name .. extra .. payload
  end
  local zip64_end = ("<c4I8I2I2I4I4I8I8I8I8"):pack(
    "PK\6\6",
    44,
    45,
    45,
    0,
    0,
    #members,
    #members,
    #directory,
    #body
  ) .. ("<c4I4I8I4"):pack("PK\6\7", 0, #body + #directory, 1)
  local end_record = ("<c4I4I2I2I4I4I2"):pack("PK\5\6", 0, #members, #members, #directory, #body, 0)
  return body .. directory .. (options.zip64 and zip64_end or "") .. end_record
end

--- Lowers each file's decompressed size limit to 8 MiB; the default exceeds the harness's memory limit.
function archives.lower_decompression_limit()
  local open = core.open_file
  function core.open_file(path)
    local file = open(path)
    core.consume_decompression_limit(file, (1 << 30) - (8 << 20))
    return file
  end
end

archives.SCRIPT_CODE =
  'class M(Module):\n  __parameters__ = ["weight", ]\n  __buffers__ = ["mean", ]\n  x : int\n'

return archives
