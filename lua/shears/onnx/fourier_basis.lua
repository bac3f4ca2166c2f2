-- Distinguishes a Fourier basis, as in an STFT exported as a convolution or matrix product, from trained
-- weights.
local MIN_ROWS = 16
local TOLERANCE = 1e-3
local MIN_FRACTION = 0.7 -- of rows; the rest may be at the boundary between the cosines and the sines

---Sinusoids of evenly spaced frequencies satisfy `w[k-1] + w[k+1] = 2 cos(angle) w[k]` in each column, for
---any window. Adjacent rows therefore have the same factor, which is tested by cross-multiplication.
---@param rows shears.Tensor
---@return boolean
local function has_even_frequencies(rows)
  local count = #rows - 3
  if #rows < MIN_ROWS then
    return false
  end
  local a, b, c, d =
    rows:narrow(1, 1, count), rows:narrow(1, 2, count), rows:narrow(1, 3, count), rows:narrow(1, 4, count)
  local left, right = (a + c) * c, (b + d) * b
  return (left - right):norm(2, 2):lt(left:norm(2, 2) * TOLERANCE):float():mean():item() > MIN_FRACTION
end

---@param matrix shears.Tensor with a filter per row; cosines and sines may be consecutive or interleaved
---@return boolean
return function(matrix)
  local leading_rows = matrix:slice(1, 1, 64):float()
  return has_even_frequencies(leading_rows) or has_even_frequencies(leading_rows:slice(1, 1, -1, 2))
end
