-- Dropout of elements, and of whole channels. In eval mode, these layers return their input.
local F = require "shears.nn.functional"
local layer = require "shears.nn.layer"

local M = {}

---`Dropout`: In training, zeroes each element with probability `p`, and scales up the rest.

---`Dropout1d`, `Dropout2d`, `Dropout3d`: As `Dropout`, but zeroes entire channels.

for _, suffix in ipairs { "", "1d", "2d", "3d" } do
  local name, dropout = "Dropout" .. suffix, F["dropout" .. suffix]
  local class = layer.define(name, { { "p", "fraction", 0.5 }, { "inplace", "boolean", false } })

  function class:forward(input)
    return dropout(input, self.p, self.training, self.inplace)
  end

  function class:extra_repr()
    return layer.format_fields(self, { "p", "inplace" })
  end

  M[name] = class
end

return M
