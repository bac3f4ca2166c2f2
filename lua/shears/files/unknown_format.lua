-- Identifies an unsupported file from its first bytes (Git LFS pointer, HTML, HDF5, ...) for the error
-- message.
local unknown_format = { HEAD_SIZE = 512 }

local MAX_PRINTED_BYTES = 8
local CONTROL_BYTES = "[\0-\8\14-\25\28-\31]" -- bytes that do not occur in text

---Signatures of binary files, as {pattern, description}.
local BINARY = {
  { "^$", "an empty file" },
  { "^\x89HDF", "an HDF5 file; export a Keras model to ONNX" },
  { "^....TFL3", "a TensorFlow Lite model; export it to ONNX" },
  { "^\xD0\xCF\x11\xE0", "an Excel workbook or another Office file; save the sheet as CSV" },
  { "^PAR1\x15", "a Parquet file; save the table as CSV or npy" },
  { "^MATLAB %d%.%d MAT%-file", "a MATLAB file; save the matrix as CSV" },
  { "^GGUF", "a GGUF file" },
  { "^\x80[\2-\5]", "a Python pickle; save its arrays with torch.save or numpy.savez" },
  { "^BZh%d", "bzip2 data; decompress it first" },
  { "^\xFD7zXZ", "xz data; decompress it first" },
  { "^\x28\xB5\x2F\xFD", "Zstandard data; decompress it first" },
  { "^" .. ("."):rep(257) .. "ustar ? ?\0", "a tar archive; unpack it first" },
  { "^\x1F\x8B\x08", "gzip data beyond the limit of 2 layers" },
  { "^\xEF\xBF\xBDNUMPY", "an npy file that was damaged by being saved as text" },
}

---Signatures of text files, matched in lower case and without a byte order mark or leading spaces.
local TEXT = {
  { "^version https://git%-lfs", "a Git LFS pointer; fetch the real file with 'git lfs pull'" },
  { "^/annex/objects/", "a git-annex pointer; fetch the real file with 'git annex get'" },
  { "^<!doctype html", "an HTML page; download the raw file, not the page about it" },
  { "^<.*html", "an HTML page; download the raw file, not the page about it" },
  { "^<%?xml", "an XML document" },
  { '^{%s*"', "a JSON document" },
  { '^%[%s*[%[{"]', "a JSON document" },
}

---Signatures of zip archives, matched against the member names.
local MEMBERS = {
  { "^xl/workbook%.", "an Excel workbook; save the sheet as CSV" },
  { "^content%.xml$", "an OpenDocument file; save the sheet as CSV" },
  { "%.weights%.h5$", "a Keras model; export it to ONNX" },
  { "^archive_format$", "a package of AOTInductor; save the program with torch.export.save" },
  { "^parameter_list$", "a TensorFlow model from Stable-Baselines 2; export it to ONNX" },
}
local MAX_NAMES = 3

---@param signatures string[][]
---@param bytes string
---@return string?
local function match_signature(signatures, bytes)
  for _, signature in ipairs(signatures) do
    if bytes:find(signature[1]) then
      return signature[2]
    end
  end
end

---@param head string
---@return string
local function decode_head(head)
  local order = (head:find "^\xFF\xFE" or head:find "^[^\0]\0[^\0]\0") and "<I2"
    or (head:find "^\xFE\xFF" or head:find "^\0[^\0]\0[^\0]") and ">I2"
  if order then
    head = head:gsub("..", function(unit)
      return utf8.char((string.unpack(order, unit)))
    end)
  end
  return head:gsub("^\xEF\xBB\xBF", ""):match "^%s*(.*)"
end

---Whether a file is text and matches no signature.
---@param head string its first bytes
---@return boolean
function unknown_format.is_other_text(head)
  local text = decode_head(head)
  local description = match_signature(BINARY, head) or match_signature(TEXT, text:lower())
  return not (description or text:find(CONTROL_BYTES))
end

---Describes a file, to follow "got" in a message.
---@param head string its first bytes
---@return string
function unknown_format.describe(head)
  local text = decode_head(head)
  local description = match_signature(BINARY, head) or match_signature(TEXT, text:lower())
  if description then
    return description
  elseif not text:find(CONTROL_BYTES) then
    return ("text that starts with '%s'"):format(text:match("^[ -~]*"):sub(1, 40))
  end
  local bytes = head:sub(1, MAX_PRINTED_BYTES):gsub(".", function(byte)
    return (" %02x"):format(byte:byte())
  end)
  return "a file that starts with the bytes" .. bytes
end

---Like `describe`, for a zip archive with the members `names`.
---@param names string[]
---@return string
function unknown_format.describe_archive(names)
  for _, name in ipairs(names) do
    local description = match_signature(MEMBERS, name)
    if description then
      return description
    end
  end
  local list = table.concat(names, ", ", 1, math.min(#names, MAX_NAMES)):gsub("%c", "?")
  return ("a zip archive of %s%s; unpack it first"):format(list, #names > MAX_NAMES and " and more" or "")
end

return unknown_format
