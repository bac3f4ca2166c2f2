local archives = require "archives"
local fuzz_helpers = require "fuzz_helpers"
local pickles = require "pickles"
local sh = require "shears"

archives.lower_decompression_limit()

local zip = { mutation_count = 2500 }

function zip.matches(bytes)
  return bytes:find "^PK" or bytes:find "^\x1F\x8B"
end

function zip.create_seeds()
  local a, b = table.unpack(fuzz_helpers.create_tensors { "float32", "int64" })
  local arrays =
    { { "a.npy", fuzz_helpers.save_to_bytes(a, ".npy") }, { "b.npy", fuzz_helpers.save_to_bytes(b, ".npy") } }
  local pickle = pickles.encode_tensor(pickles.FLOATS, 0, { 2, 2 }, { 1, 2 }) .. "."
  local torch =
    { { "m/data.pkl", pickle }, { "m/data/0", pickles.FLOAT_BYTES }, { "m/byteorder", "big" }, { "m/", "" } }
  local script = {
    { "m/data.pkl", "c__torch__\nM\n)\x81}" .. pickles.encode_text "weight" .. pickle:sub(1, -2) .. "sb." },
    { "m/constants.pkl", ")." },
    { "m/code/__torch__.py", archives.SCRIPT_CODE },
    torch[2],
  }
  local agent = {
    { "policy.pth", archives.encode_zip(torch) },
    { "policy.optimizer.pth", pickles.encode_legacy_file(pickles.encode_sparse(3)) },
    { "data", '{\n  "gamma": 0.99,\n  "high": Infinity,\n  "sizes": [1, null, "a"],\n  "kl": NaN\n}' },
    { "__MACOSX/._data", "" },
  }
  local seeds = {
    archives.encode_zip {},
    fuzz_helpers.save_to_bytes({ a = a, b = b }, ".npz", { compress = true }),
    fuzz_helpers.save_to_bytes({ epoch = 1, model = sh.nn.Linear(2, 1) }, ".pt"),
    fuzz_helpers.gzip(archives.encode_zip(arrays)),
  }
  for _, members in ipairs { arrays, torch, script, agent } do
    for _, options in ipairs { { checksums = members == arrays }, { deflate = true }, { zip64 = true } } do
      seeds[#seeds + 1] = archives.encode_zip(members, options)
    end
  end
  return seeds
end

-- Changing the length usually just invalidates the central directory, so half of the mutations preserve it.
function zip.mutate(bytes, mutate)
  local first = math.random(#bytes + 1)
  local part = bytes:sub(first, first + 31)
  return math.random(2) == 1
    and bytes:sub(1, first - 1) .. (mutate(part) .. part):sub(1, #part) .. bytes:sub(first + 32)
end

return zip
