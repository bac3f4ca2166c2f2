local sh = require "shears"

-- A straight-through gradient is not the derivative, so tests/lua/quant_numerics_test.lua checks it instead.
-- Scales are not trained, and observer statistics have no gradient.
return function(make)
  local scales, zero_points = sh.tensor { 0.013, 0.021, 0.37 }, sh.tensor({ 3, 0, -2 }, "int8")
  local scale, zero_point = sh.tensor { 0.011 }, sh.tensor({ 100 }, "uint8")
  return {
    fake_quantize_per_tensor_affine = {
      { make.floats(3, 7), 0.011, 100, 0, 255, gradient = false },
      { make.floats(5), scale, zero_point, 0, 127, gradient = false },
    },
    fake_quantize_per_channel_affine = {
      { make.floats(3, 7), scales, zero_points, 1, -128, 127, gradient = false },
      { make.floats(2, 3, 4), scales, zero_points, -2, -8, 7, gradient = false },
    },
    quantize_linear = {
      { make.floats(3, 7), scale, zero_point },
      { make.floats(4, 3), scales, zero_points, 2, -64, 63 },
    },
    dequantize_linear = {
      { make.indices(256, 3, 7):to "uint8", scale, zero_point, constant = { 2 } },
      { make.indices(100, 3, 2):to "int8", scales, zero_points, 1, constant = { 2 } },
    },
    finite_range = { { make.floats(3, 7), gradient = false }, { make.floats(2, 3, 4), 2, gradient = false } },
    histc = { { make.floats(3, 7), 5 }, { make.floats(9), 4, -1, 1, make.unit(9), gradient = false } },
    least_error_bins = { { make.positive(16), 4 } },
  }
end
