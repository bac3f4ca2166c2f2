-- A mask as a thumbnail.
local functional = require "shears.nn.functional"

local T = require("shears.tensor").functions

local MAX_PIXELS = 256 -- along a side; beyond that, a pixel shows the density of a patch
local SHADES = 16
local BACKGROUND, FOREGROUND = { 247, 242, 238 }, { 124, 70, 22 } -- blue, green, red

---@return string
local function build_palette()
  local colors = {}
  for shade = 0, SHADES - 1 do
    for channel = 1, 3 do
      colors[#colors + 1] = BACKGROUND[channel]
        + (FOREGROUND[channel] - BACKGROUND[channel]) * shade // (SHADES - 1)
    end
    colors[#colors + 1] = 0
  end
  return string.char(table.unpack(colors))
end

---@param mask shears.Tensor bool: outputs by inputs
---@param outputs integer the count before shrinking, so that a shrunk matrix fills only a corner
---@param inputs integer
---@return string file a BMP of 4 bits a pixel
return function(mask, outputs, inputs)
  local canvas = T.zeros(math.max(outputs, mask.shape[1], 1), math.max(inputs, mask.shape[2], 1))
  if mask:numel() > 0 then
    canvas:narrow(1, 1, mask.shape[1]):narrow(2, 1, mask.shape[2]):copy_(mask)
  end
  mask = canvas
  local size = { math.min(mask.shape[1], MAX_PIXELS), math.min(mask.shape[2], MAX_PIXELS) }
  local shades = (functional.adaptive_avg_pool2d(mask:unsqueeze(1), size)[1] * (SHADES - 1)):round()
  local height, width = size[1], size[2]
  local pixel_pairs = T.cat({ shades, T.zeros(height, -width % 8) }, 2):reshape(height, -1, 2):flip(1)
  local lines = {}
  for i, bytes in ipairs((pixel_pairs:select(3, 1) * SHADES + pixel_pairs:select(3, 2)):long():tolist()) do
    lines[i] = string.char(table.unpack(bytes))
  end
  local pixels = table.concat(lines)
  local header = string.pack("<I4i4i4I2I2I4I4i4i4I4I4", 40, width, height, 1, 4, 0, #pixels, 0, 0, SHADES, 0)
    .. build_palette()
  local offset = 14 + #header
  return string.pack("<c2I4I4I4", "BM", offset + #pixels, 0, offset) .. header .. pixels
end
