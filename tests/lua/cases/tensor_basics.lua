-- Elementwise operators, copies, views and creation.
local sh = require "shears"

return function(make)
  local floats, positive, flags = make.floats, make.positive, make.flags
  -- Away from, and on both sides of, every function's discontinuities and kinks.
  local samples = sh.tensor { { -6.3, -3.4, -1.7, -0.6 }, { 0.2, 0.9, 2.4, 3.8 } }
  local divisors = sh.tensor { 0.75, -1.3, 2.1, 0.5 }

  local cases = {
    leaky_relu = { { samples }, { samples, 0.3 } },
    elu = { { samples }, { samples, 0.5 } },
    gelu = { { samples }, { samples, "tanh" } },
    softplus = { { samples }, { samples, 2, 7 } },
    hardtanh = { { samples }, { samples, -2, 0.5 } },
    add = { { floats(2, 3), floats(3) }, { floats(2, 1), floats(3), 2 }, { floats(3), 2 } },
    sub = { { floats(2, 3), floats(3) }, { floats(2, 1), floats(3), 2 }, { make.indices(5, 3), 2 } },
    mul = { { floats(2, 3), floats(3) }, { floats(2, 1), floats() }, { floats(3), flags(3) } },
    div = { { floats(2, 3), positive(3) }, { floats(3), 4 } },
    pow = { { positive(2, 3), floats(3) }, { floats(3), 3 }, { floats(3), 2 } },
    clone = { { floats(2, 3) } },
    contiguous = { { floats(2, 3) } },
    to = { { floats(2, 3), "float32" }, { floats(2, 3), "int32" }, { flags(3), "float16" } },
    detach = { { floats(2, 3), gradient = false } },
    copy = { { floats(2, 3), floats(3) }, { floats(3), 2 } },
    where = { { flags(2, 3), floats(3), floats(2, 1) }, { flags(3), floats(3), 0 } },
    clamp = { { samples, -1, 2 }, { samples, divisors }, { samples, { max = divisors } } },
    reshape = { { floats(2, 6), { 3, -1 } } },
    view = { { floats(2, 6), { 2, 3, 2 } } },
    flatten = { { floats(2, 3, 2) }, { floats(2, 3, 2), 2, 3 } },
    unflatten = { { floats(2, 6), 2, { 3, -1 } } },
    squeeze = { { floats(1, 3, 1) }, { floats(1, 3, 1), 3 } },
    unsqueeze = { { floats(2, 3), 2 }, { floats(), -1 } },
    transpose = { { floats(2, 3, 2), 1, 2 } },
    permute = { { floats(2, 3, 4), { 3, 1, 2 } } },
    expand = { { floats(3, 1), { 2, -1, 4 } } },
    select = { { floats(3, 4), 2, -2 } },
    narrow = { { floats(3, 4), 2, 2, 2 } },
    slice = { { floats(2, 7), 2, 2, -1, 2 } },
    diagonal = { { floats(3, 4), 1 }, { floats(3, 2, 3), -1, 3, 1 } },
    unfold = { { floats(2, 7), 2, 3, 2 } },
    full = { { { 2, 3 }, 1.5 }, { { 2 }, 3, "int8" } },
    arange = { { 1, 7, 2, "int64" }, { 0.5, 2.0 } },
    linspace = { { -1.0, 1.0, 5 } },
  }

  local function add_cases(names, ...)
    for name in names:gmatch "%S+" do
      cases[name] = { ... }
    end
  end
  add_cases(
    "neg abs square sin cos atan erf sign floor ceil round trunc tanh sigmoid relu",
    { samples },
    { floats() }
  )
  add_cases("selu silu mish hardsigmoid hardswish logsigmoid", { samples })
  add_cases("exp expm1", { floats(2, 3) })
  add_cases("sqrt rsqrt reciprocal log log1p", { positive(2, 3) })
  add_cases("tan asin acos", { make.unit(2, 3) })
  add_cases(
    "maximum minimum floor_divide remainder fmod atan2",
    { samples, divisors },
    { make.indices(9, 2, 3), 4 }
  )
  add_cases(
    "eq ne lt le gt ge logical_and logical_or logical_xor",
    { samples, divisors },
    { flags(2, 3), flags(3) }
  )
  return cases
end
