-- Encodes fragments of pickles and PyTorch files, following Python's pickletools.
local pickles = {}

function pickles.encode_text(value)
  return string.pack("<c1s4", "X", value)
end

function pickles.encode_integer(value)
  return string.pack("<c2i8", "\x8A\8", value)
end

function pickles.encode_tuple(...)
  return "(" .. table.concat { ... } .. "t"
end

function pickles.encode_integers(values)
  local parts = {}
  for i, value in ipairs(values) do
    parts[i] = pickles.encode_integer(value)
  end
  return pickles.encode_tuple(table.unpack(parts))
end

function pickles.encode_call(module, name, ...)
  return ("c%s\n%s\n%sR"):format(module, name, pickles.encode_tuple(...))
end

local text, integer, integers, tuple =
  pickles.encode_text, pickles.encode_integer, pickles.encode_integers, pickles.encode_tuple

function pickles.encode_storage(class, key, count)
  return tuple(text "storage", "ctorch\n" .. class .. "\n", text(key), text "cpu", integer(count)) .. "Q"
end

pickles.FLOATS, pickles.INDICES =
  pickles.encode_storage("FloatStorage", "0", 4), pickles.encode_storage("LongStorage", "1", 2)
pickles.FLOAT_BYTES, pickles.INDEX_BYTES = string.pack("<ffff", 1, 2, 3, 4), string.pack("<i8i8", 0, 2)

function pickles.encode_tensor(source, offset, shape, strides)
  local geometry = integer(offset) .. integers(shape) .. integers(strides)
  return pickles.encode_call("torch._utils", "_rebuild_tensor_v2", source, geometry, "\x89}")
end

---A sparse vector of `size` elements with two values.
function pickles.encode_sparse(size)
  local indices = pickles.encode_tensor(pickles.INDICES, 0, { 1, 2 }, { 2, 1 })
  local parts = tuple(indices, pickles.encode_tensor(pickles.FLOATS, 0, { 2 }, { 1 }), integers { size })
  return pickles.encode_call("torch._utils", "_rebuild_sparse_tensor", text "torch.sparse_coo", parts)
end

---An nn.Module. `parameters` and `children` are encoded dicts; `rest` is further keys and values.
function pickles.encode_module(parameters, children, rest)
  local groups = { text "_parameters", parameters, text "_buffers", "}", text "_modules", children, rest }
  return "cm\nM\n)\x81}(" .. table.concat(groups) .. "ub"
end

---A file in the legacy (pre-zip) format, with both storages.
function pickles.encode_legacy_file(body)
  local start = "\x80\2\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.\x80\2M\xE9\3.\x80\2}."
  local keys = "\x80\2](" .. text "0" .. text "1" .. "e."
  local storages = string.pack("<i8c16i8c16", 4, pickles.FLOAT_BYTES, 2, pickles.INDEX_BYTES)
  return start .. "\x80\2" .. body .. "." .. keys .. storages
end

return pickles
