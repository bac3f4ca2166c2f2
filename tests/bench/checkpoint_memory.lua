local sh = require "shears"

local options = sh.recipe {
  "Print the peak memory of a process that saves a 400 MB model, or loads it if the file exists. Linux only.",
  { "path", "big.shears", "the file" },
}

local function get_peak_megabytes()
  local status <close> = assert(io.open "/proc/self/status")
  return status:read("a"):match "VmHWM:%s*(%d+)" * 1024 / 1e6
end

local file <close> = io.open(options.path)
if file then
  sh.load(options.path)
  print(("loading: %.0f MB"):format(get_peak_megabytes()))
else
  local model = sh.nn.Sequential {}
  for _ = 1, 25 do
    model:append(sh.nn.Linear(2000, 2000))
  end
  local build_megabytes = get_peak_megabytes()
  sh.save(model, options.path)
  print(("building: %.0f MB; then saving: %.0f MB"):format(build_megabytes, get_peak_megabytes()))
end
