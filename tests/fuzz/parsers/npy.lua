local fuzz_helpers = require "fuzz_helpers"

local function encode_npy(version, header, data)
  return "\x93NUMPY" .. string.char(version, 0) .. (version == 1 and "<s2" or "<s4"):pack(header) .. data
end

local npy = { mutation_count = 4000, matches = fuzz_helpers.create_matcher "npy" }

function npy.create_seeds()
  local seeds = {
    encode_npy(2, "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3, 2), }\n", ("\1\2"):rep(12)),
    encode_npy(3, '{"shape": (2L,), "fortran_order": False, "descr": "<u8"}\n', ("\1\0\0\0"):rep(4)),
  }
  for _, tensor in
    ipairs(
      fuzz_helpers.create_tensors { "float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool" }
    )
  do
    seeds[#seeds + 1] = fuzz_helpers.save_to_bytes(tensor, ".npy")
  end
  seeds[#seeds + 1] = fuzz_helpers.gzip(seeds[1])
  return seeds
end

function npy.mutate(bytes, mutate)
  local version = bytes:byte(7)
  local ok, header, data_start = pcall(string.unpack, version == 1 and "<s2" or "<s4", bytes, 9)
  return ok
    and math.random(2) == 1
    and encode_npy(version, mutate(header):sub(1, 0xFFFF), bytes:sub(data_start))
end

return npy
