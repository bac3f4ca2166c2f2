-- demo.lua OUT.onnx [OPTION...]: runs the quickstart recipe with those options, and exports the model that it trains.
local sh = require "shears"

local path, train = table.remove(arg, 1), sh.train
function sh.train(options)
  local history = train(options)
  sh.save(options.model, path, { example = sh.zeros(1, 784) })
  return history
end
assert(load(require("shears.core").get_bundled_recipes().quickstart, "@recipes/quickstart.lua"))(
  table.unpack(arg)
)
