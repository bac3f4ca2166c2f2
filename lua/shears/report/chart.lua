-- Error against speed for the candidates of a search, as SVG.

local WIDTH, HEIGHT = 480, 280
local LEFT, RIGHT, TOP, BOTTOM = 58, 460, 16, 236

---Evenly spaced axis ticks from 0 to at least `max_value`.
---@param max_value number
---@return number step
---@return integer count
local function compute_ticks(max_value)
  local step = 10 ^ math.floor(math.log(math.max(max_value, 1e-9) / 4, 10))
  for _, factor in ipairs { 1, 2, 5 } do
    if max_value <= step * factor * 5 then
      return step * factor, math.max(math.ceil(max_value / (step * factor)), 1)
    end
  end
  return step * 10, math.ceil(max_value / (step * 10))
end

---@param candidates table[]
---@return string? svg nil if none has both a speed-up and an error
return function(candidates)
  local points, max_speedup, max_error = {}, 1, 0
  for index, candidate in ipairs(candidates) do
    if candidate.speedup and (candidate.error or math.huge) < math.huge then
      points[#points + 1] = index
      max_speedup, max_error = math.max(max_speedup, candidate.speedup), math.max(max_error, candidate.error)
    end
  end
  if not points[1] then
    return nil
  end
  local x_step, x_count = compute_ticks(max_speedup * 1.05)
  local y_step, y_count = compute_ticks(max_error * 1.05)
  local parts = {}
  local function add(template, ...)
    parts[#parts + 1] = template:format(...)
  end
  local function to_pixels(speedup, error)
    local x, y = speedup / (x_step * x_count), error / (y_step * y_count)
    return math.floor(LEFT + x * (RIGHT - LEFT) + 0.5), math.floor(BOTTOM - y * (BOTTOM - TOP) + 0.5)
  end

  add('<svg viewBox="0 0 %d %d" role="img" aria-label="Error against speed-up">', WIDTH, HEIGHT)
  for i = 0, x_count do
    local x = to_pixels(i * x_step, 0)
    add('<path d="M%d %dV%d"/>', x, TOP, BOTTOM)
    add('<text x="%d" y="%d" text-anchor="middle">%gx</text>', x, BOTTOM + 16, i * x_step)
  end
  for i = 0, y_count do
    local _, y = to_pixels(0, i * y_step)
    add('<path d="M%d %dH%d"/>', LEFT, y, RIGHT)
    add('<text x="%d" y="%d" text-anchor="end">%g</text>', LEFT - 6, y + 4, i * y_step)
  end
  add('<text x="%d" y="%d" text-anchor="middle">speed-up</text>', (LEFT + RIGHT) // 2, HEIGHT - 8)
  add('<text transform="translate(12 %d) rotate(-90)" text-anchor="middle">error</text>', (TOP + BOTTOM) // 2)
  local function add_point(x, y, class, label)
    add('<circle class="%s" cx="%d" cy="%d" r="5"/>', class, x, y)
    add('<text x="%d" y="%d">%s</text>', x + 7, y - 5, label)
  end
  add_point(to_pixels(1, 0), BOTTOM, "", "dense")
  for _, index in ipairs(points) do
    local candidate = candidates[index]
    local x, y = to_pixels(candidate.speedup, candidate.error)
    add_point(x, y, candidate.chosen and "chosen" or candidate.passed == false and "failed" or "", index)
  end
  return table.concat(parts, "\n") .. "</svg>"
end
