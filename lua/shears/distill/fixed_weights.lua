-- Recognizes the weights that were designed instead of learned: Fourier and wavelet bases, filter banks, and
-- decoders such as 0, 1, 2 ... Pruning or training one changes the meaning of its outputs. Learned weights are
-- irregular from one input to the next, so the test is for regularity.
local fixed_weights = {}

local MIN_LENGTH = 8
local MAX_RESIDUAL = 0.1 -- about 2 for independent values, and below 0.06 for a windowed sinusoid of 32 samples

---Whether each row obeys x[i - 1] + x[i + 1] = c * x[i] for some c, as sinusoids, ramps and constants do.
---@param rows shears.Tensor
---@return boolean
local function is_smooth(rows)
  local length = rows.shape[2] - 2
  local center, neighbors = rows:narrow(2, 2, length), rows:narrow(2, 1, length) + rows:narrow(2, 3, length)
  local factors = (neighbors * center):sum(2, true) / center:square():sum(2, true):clamp { min = 1e-30 }
  return (neighbors - factors * center):square():sum():item() < MAX_RESIDUAL * center:square():sum():item()
end

---Whether each row is non-negative with a single peak, as the filters of a mel bank are.
---@param rows shears.Tensor
---@return boolean
local function is_unimodal(rows)
  if rows:min():item() < 0 or rows:max():item() == 0 then
    return false
  end
  local length = rows.shape[2] - 1
  local slopes = rows:narrow(2, 2, length) - rows:narrow(2, 1, length)
  return not slopes:lt(0):cumsum(2):gt(0):logical_and(slopes:gt(0)):any():item()
end

---@param weight shears.Tensor
---@return boolean
local function is_fixed(weight)
  weight = weight:float()
  for dim, length in ipairs(weight.shape) do
    if length >= MIN_LENGTH and weight:numel() > 0 then
      local rows = weight:movedim(dim, -1):reshape(-1, length)
      if is_smooth(rows) or is_unimodal(rows) then
        return true
      end
    end
  end
  return false
end

---The names of the fixed weights. If all targets are regular, then they were initialized by a formula, and none
---counts as fixed.
---@param targets shears.Target[]
---@return table<string, boolean>
function fixed_weights.find(targets)
  local names, has_learned = {}, false
  for _, target in ipairs(targets) do
    if is_fixed(target.weight) then
      names[target.name] = true
    else
      has_learned = true
    end
  end
  return has_learned and names or {}
end

return fixed_weights
