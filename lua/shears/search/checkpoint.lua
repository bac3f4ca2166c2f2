-- `--checkpoint`: the journal of a search, which resumes only with the same inputs and options.
local Journal = require "shears.distill.journal"
local core = require "shears.core"
local maps = require "shears.base.maps"

local CHUNK_SIZE = 1 << 24

-- The options that do not affect the result, or that name a file whose content is compared instead.
local IGNORED_OPTIONS =
  maps.word_set "model output report json checkpoint calibration example command_timeout"

---@param paths string[]
---@return string
local function compute_checksums(paths)
  local checksums = {}
  for _, path in ipairs(paths) do
    local file <close> = core.open_file(path)
    for offset = 0, core.get_file_size(file), CHUNK_SIZE do
      checksums[#checksums + 1] = core.compute_checksum(core.read_bytes(file, offset, CHUNK_SIZE))
    end
  end
  return table.concat(checksums, " ")
end

---@param options table all those of the recipe
---@param format shears.Format of the output
---@param model_paths string[] the files that the model was read from
---@return shears.distill.Journal
return function(options, format, model_paths)
  if not options.checkpoint then
    return Journal.open()
  end
  local identity = {
    model = compute_checksums(model_paths),
    log = compute_checksums(options.calibration or {}),
    example = compute_checksums { options.example },
    ["output format"] = format.name,
  }
  for name, value in pairs(options) do
    if not IGNORED_OPTIONS[name] then
      identity["--" .. name:gsub("_", "-")] = type(value) == "table" and table.concat(value, "\0")
        or tostring(value)
    end
  end
  return Journal.open(options.checkpoint, identity, options.code)
end
