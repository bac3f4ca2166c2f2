-- NumPy's .npy format: one array.
local core = require "shears.core"

---@type shears.Format
return {
  name = "npy",
  extensions = { ".npy" },
  matches = function(head)
    return head:sub(1, 6) == "\x93NUMPY"
  end,
  load = core.read_npy,
  save = function(tensor, path)
    core.write_npy(path, tensor)
  end,
}
