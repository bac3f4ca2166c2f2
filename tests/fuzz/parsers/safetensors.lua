local fuzz_helpers = require "fuzz_helpers"

local safetensors = { mutation_count = 3000, matches = fuzz_helpers.create_matcher "safetensors" }

function safetensors.create_seeds()
  local seeds, dtypes =
    {}, { "float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool" }
  local tensors = fuzz_helpers.create_tensors(dtypes)
  for index = 1, #dtypes - 1 do
    seeds[index] =
      fuzz_helpers.save_to_bytes({ a = tensors[index], ["b.\u{E9}"] = tensors[index + 1] }, ".safetensors")
  end
  seeds[#seeds + 1] = fuzz_helpers.save_to_bytes(
    { w = tensors[1] },
    ".safetensors",
    { metadata = { format = "pt", ["\n"] = '"' } }
  )
  for _, code in ipairs { "I16", "U16", "U32", "U64" } do
    local size = code:sub(2) // 8
    local header = ('{"\\ud83d\\ude00":{"dtype":"%s","shape":[1],"data_offsets":[0,%d]}} '):format(code, size)
    seeds[#seeds + 1] = ("<s8"):pack(header) .. ("\1"):rep(math.tointeger(size))
  end
  seeds[#seeds + 1] = fuzz_helpers.gzip(seeds[1])
  return seeds
end

function safetensors.mutate(bytes, mutate)
  local ok, header, data_start = pcall(string.unpack, "<s8", bytes)
  return ok and math.random(4) > 1 and ("<s8"):pack(mutate(header)) .. bytes:sub(data_start)
end

return safetensors
