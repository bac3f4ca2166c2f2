-- Fuzzes IDX and its usual gzip wrapper.
local fuzz_helpers = require "fuzz_helpers"

local idx = { mutation_count = 4000, matches = fuzz_helpers.create_matcher "idx" }

function idx.create_seeds()
  local seeds = {}
  for code, size in ("\x08\1\x09\1\x0B\2\x0C\4\x0D\4\x0E\8"):gmatch "(.)(.)" do
    seeds[#seeds + 1] = "\0\0" .. code .. (">BI4I4"):pack(2, 2, 3) .. ("\1\2\3\4\5\6"):rep(size:byte())
  end
  local images = "\0\0\x08" .. (">BI4I4I4"):pack(3, 40, 28, 28) .. ("\0\0\0\9"):rep(40 * 28 * 7)
  seeds[#seeds + 1] = fuzz_helpers.gzip(images)
  seeds[#seeds + 1] = fuzz_helpers.gzip(fuzz_helpers.gzip(seeds[1]))
  seeds[#seeds + 1] = fuzz_helpers.gzip(seeds[3]:sub(1, 9)) .. fuzz_helpers.gzip(seeds[3]:sub(10)) .. "\0\0\0"
  return seeds
end

function idx.mutate(bytes, mutate)
  return math.random(4) == 1 and fuzz_helpers.gzip(mutate(bytes))
end

return idx
