local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local assert_same, assert_fails = support.assert_same, support.assert_fails
local tests = {}

local function create_leaf(values)
  return sh.tensor(values):requires_grad_()
end

function tests.test_gradients_accumulate_over_paths_and_passes()
  local x = create_leaf { 1, 2 }
  for _ = 1, 2 do
    (x * x + x):sum():backward()
  end
  assert_same(x.grad, { 6, 10 })
end

function tests.test_view_gradients_accumulate_in_base()
  local x = create_leaf { { 1, 2 }, { 3, 4 }, { 5, 6 } }
  local y = x * 1
  y:retain_grad()
  local alias = y + 0 -- passes the same gradient tensor to both operands
  local other = create_leaf { { 0, 0 }, { 0, 0 }, { 0, 0 } }
  local loss = y[1]:sum() + 2 * y[3]:sum() + y:unfold(1, 2, 1):sum() + y:diagonal():sum() + alias:sum()
  loss = loss + (y + other):sum()
  loss:backward()
  assert_same(x.grad, { { 5, 4 }, { 4, 5 }, { 5, 5 } })
  assert_same(y.grad, x.grad)
  assert_same(other.grad, sh.ones(3, 2))
end

function tests.test_row_assignments_are_differentiated()
  local x = create_leaf { 1, 2 }
  local rows = sh.zeros(3, 2)
  rows[1] = x * 2
  rows[2] = rows[1] + x
  rows[3] = rows[2] + x
  rows[1] = x * 10
  local loss = (rows * sh.tensor { { 1 }, { 100 }, { 10000 } }):sum()
  assert_same(sh.autograd.grad(loss, rows, { retain_graph = true })[1][1], { 1, 1 })
  loss:backward { retain_graph = true }
  assert_same(x.grad, { 40310, 40310 })
  rows:retain_grad()
  loss:backward()
  assert_same(x.grad, { 80620, 80620 })
  assert_same(rows.grad[1], { 1, 1 })
end

function tests.test_create_graph_is_rejected()
  local loss = create_leaf { 1 } * 2
  assert_fails("create_graph: expected false", loss.backward, loss, { create_graph = true })
  assert_fails("create_graph: expected false", sh.autograd.grad, loss, loss, nil, false, true)
end

function tests.test_intermediate_gradient_requires_retain_grad()
  local x = create_leaf { 3 }
  local retained_value, plain_value = x * 2, x * 5
  retained_value:retain_grad()
  local loss = (retained_value * plain_value):sum()
  assert_same(sh.autograd.grad(loss, plain_value, { retain_graph = true })[1], { 6 })
  lu.assertNil(x.grad)
  loss:backward()
  assert_same(retained_value.grad, { 15 })
  lu.assertNil(plain_value.grad)
  assert_fails("retain_graph", loss.backward, loss)
end

function tests.test_no_grad_and_detach_stop_recording_and_error_restores_mode()
  local x = create_leaf { 2 }
  lu.assertFalse(sh.no_grad(sh.mul, x, 2).requires_grad)
  lu.assertFalse(pcall(sh.no_grad, error))
  do
    local _ <close> = sh.no_grad()
    lu.assertTrue(sh.enable_grad(sh.mul, x, 2).requires_grad)
  end
  (x * x:detach()):sum():backward()
  assert_same(x.grad, { 2 })
end

function tests.test_backward_with_overwritten_saved_tensor_fails_without_gradients()
  local x, y = create_leaf { 1, 2 }, create_leaf { 1 }
  local hidden = x * 1
  local loss = hidden:square():sum() + y:sum()
  hidden:narrow(1, 1, 1):add_(1)
  assert_fails("square", loss.backward, loss)
  lu.assertNil(x.grad)
  lu.assertNil(y.grad)
  assert_fails("outside sh.no_grad", x.add_, x, 1)
end

function tests.test_writes_through_views_are_differentiated()
  local x, w = create_leaf { { 1, 2 }, { 3, 4 } }, create_leaf { 10, 20 }
  local y = x * 1
  local column = y:select(2, 1)
  y[1]:mul_(w)
  local loss = y:sum() + column:sum()
  loss:backward()
  assert_same(x.grad, { { 20, 20 }, { 2, 1 } })
  assert_same(w.grad, { 2, 2 })

  local buffer = sh.zeros(3)
  buffer[2] = w:sum()
  w.grad = nil
  buffer:mul(sh.tensor { 1, 5, 1 }):sum():backward()
  assert_same(w.grad, { 5, 5 })
end

function tests.test_custom_gradient_is_used_and_validated()
  local Cube = sh.autograd.Function:extend "Cube"
  function Cube.forward(context, x, factor)
    context:save_for_backward(x)
    context.factor = factor
    return x ^ 3 * factor
  end
  function Cube.backward(context, gradient)
    return gradient * 3 * context.saved_tensors[1]:square() * context.factor
  end
  local x = create_leaf { 2, 1 }
  Cube.apply(x, 10):sum():backward()
  assert_same(x.grad, { 120, 30 })

  function Cube.backward()
    return sh.ones(7)
  end
  local loss = Cube.apply(x, 1):sum()
  assert_fails("[7]", loss.backward, loss)
  assert_same(x.grad, { 120, 30 })
end

function tests.test_deep_graph_is_differentiated_and_freed()
  local x = create_leaf { 1 }
  local y = x
  for _ = 1, 50000 do
    y = y + x
  end
  y:sum():backward()
  assert_same(x.grad, { 50001 })
end

return tests
