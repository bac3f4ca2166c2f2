-- Tensors, generators, and a user's functions and classes.
local sh = require "shears"

local samples = {}

local function add_sample(name, build, compute)
  samples[name] = {
    build = build,
    use = function(value, record)
      record("use", function()
        return compute(value)
      end)
    end,
  }
end

add_sample("tensors", function()
  local matrix, by_dtype = sh.randn(2, 3), {}
  for dtype in ("float32 float64 float16 bfloat16 int64 int32 int8 uint8 bool"):gmatch "%S+" do
    by_dtype[dtype] = sh.tensor({ 0, 1, 2 }):to(dtype)
  end
  local leaf = sh.randn(2):requires_grad_()
  leaf:pow(2):sum():backward()
  return {
    matrix = matrix,
    column = matrix:select(2, 2),
    shape = matrix.shape,
    leaf = leaf,
    by_dtype = by_dtype,
  }
end, function(value)
  value.column:zero_()
  return value.matrix, tostring(value.shape), value.leaf.grad, value.leaf.requires_grad, value.by_dtype
end)

add_sample("sparse_tensor", function()
  return sh.sparse_coo_tensor({ { 0, 1 }, { 2, 0 } }, { 3, 4 }, { 2, 3 })
end, function(sparse)
  return tostring(sparse), sparse:to_dense(), sparse:matmul(sh.ones(3))
end)

add_sample("quantized_tensor", function()
  return sh.QuantizedTensor.quantize(sh.randn(2, 3), { axis = 1 })
end, function(quantized)
  return tostring(quantized), quantized:dequantize(), quantized + 1
end)

add_sample("packed_sequence", function()
  return sh.nn.utils.rnn.pack_sequence({ sh.randn(1, 2), sh.randn(2, 2) }, false)
end, sh.nn.utils.rnn.pad_packed_sequence)

add_sample("random_state", function()
  local generator = sh.Generator(5)
  sh.randn({ 3 }, { generator = generator })
  return { generator = generator, state = sh.get_rng_state() }
end, function(value)
  sh.set_rng_state(value.state)
  return sh.rand(2), sh.randn({ 2 }, { generator = value.generator })
end)

add_sample("closures", function()
  local INCREMENT <const> = 5
  local count = 1
  return {
    increment = function()
      count = count + INCREMENT
    end,
    get_count = function()
      return math.floor(count), sh.tensor({ count }):sqrt()
    end,
  }
end, function(value)
  value.increment()
  return value.get_count()
end)

add_sample("classes", function()
  local Scaled = sh.nn.Linear:extend "Scaled"
  Scaled.unsaved_fields = { cache = true }
  function Scaled:forward(x)
    return Scaled.super.forward(self, x) * 2
  end
  local Shifted, base_forward = Scaled:extend "Shifted", sh.nn.Linear.forward
  function Shifted:forward(x)
    return Scaled.forward(self, x) + base_forward(self, x) + 1
  end
  local with_metatable = setmetatable({}, { __index = { default = math.huge, bytes = "\0\xFF" } })
  return { class = Shifted, instance = Shifted(2, 2), with_metatable = with_metatable }
end, function(value)
  local input, defaults = sh.ones(1, 2), value.with_metatable
  return value.instance(input), value.class(2, 1)(input), defaults.default, defaults.bytes:byte(1, 2)
end)

add_sample("function_context", function()
  local Square, saved = sh.autograd.Function:extend "Square", {}
  function Square.forward(context, x)
    context:save_for_backward(x)
    saved.context = context
    return x * x
  end
  function Square.backward(context, gradient)
    return gradient * 2 * context.saved_tensors[1]
  end
  Square.apply(sh.randn(2):requires_grad_())
  return { apply = Square.apply, saved = saved }
end, function(value)
  local saved_tensors, x = value.saved.context.saved_tensors, sh.ones(2):requires_grad_()
  value.apply(x):sum():backward()
  return saved_tensors, x.grad
end)

return samples
