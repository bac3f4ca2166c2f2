-- The rule of rnn, gru and lstm. A hidden unit is a row in every gate, and a column of the recurrent weight.
local RuleContext = require "shears.shrink.rule_context"
local linear_conv = require "shears.shrink.rules.linear_conv"
local reductions = require "shears.shrink.rules.reductions"

local GATE_COUNTS = { rnn = 1, gru = 3, lstm = 4 }
local CANDIDATE_GATE = { rnn = 1, gru = 3, lstm = 3 } -- the only gate that adds to the state

---@param state shears.shrink.TensorInfo?
---@param position integer
---@return boolean
local function starts_at_zero(state, position)
  local axis = state and state.axes[2]
  return not state or state.uniform == 0 or (axis ~= nil and axis.constants[position] == 0)
end

---Couples the rows of all gates, in both weights and both biases.
---@param ctx shears.shrink.RuleContext
---@param size integer
---@return shears.shrink.Axis? cells
local function couple_gates(ctx, size)
  local axes = {}
  for _, key in ipairs { "weight_ih", "weight_hh", "bias_ih", "bias_hh" } do
    local info = ctx.args[key]
    if info then
      local rows = size > 1 and info.axes[1]
      for gate = 1, GATE_COUNTS[ctx.operator.name] do
        local first = (gate - 1) * size + 1
        axes[#axes + 1] = rows and table.move(rows, first, gate * size, 1, { constants = {} }) or false
      end
      if size == 1 then
        ctx:pin(info.axes[1], "%s has only one hidden unit")
      end
    end
  end
  return ctx:couple(axes)
end

---@param ctx shears.shrink.RuleContext
---@param input shears.shrink.Axis?
---@param key string of the weight
---@param bias_key string?
---@return table<integer, number> constants of its rows
local function connect_weight(ctx, input, key, bias_key)
  local weight = ctx.args[key]
  ctx:couple { input or false, weight.axes[2] or false }
  linear_conv.mark_outputs(ctx, weight, weight.axes[1])
  if weight.usage and key ~= "weight_hr" then
    weight.usage.gates = GATE_COUNTS[ctx.operator.name]
  end
  local values = weight.tensor:unsqueeze(1):unsqueeze(-1)
  local product = { input = input, rows = weight.axes[1], weight = weight, values = values }
  product.bias = ctx.args[bias_key]
  return linear_conv.add_reader(ctx, product)
end

---Finds the cells that are always zero: their initial state and their candidate are zero.
---@param ctx shears.shrink.RuleContext
---@param size integer
---@param input_constants table<integer, number>
---@return table<integer, number>
local function find_zero_cells(ctx, size, input_constants)
  local args, zeros = ctx.args, {}
  local first = (CANDIDATE_GATE[ctx.operator.name] - 1) * size
  local has_recurrent_input = args.weight_hh.tensor:ne(0):any(2):tolist()
  local biases = args.bias_hh and args.bias_hh.tensor:tolist() or {}
  for cell = 1, size do
    local row = first + cell
    local is_zero = input_constants[row] == 0 and not has_recurrent_input[row] and (biases[row] or 0) == 0
    local has_zero_hidden = args.weight_hr or starts_at_zero(args.hidden, cell)
    if is_zero and has_zero_hidden and starts_at_zero(args.cell, cell) then
      zeros[cell] = 0
    end
  end
  return zeros
end

---@param ctx shears.shrink.RuleContext
---@param state shears.shrink.TensorInfo?
---@param axis shears.shrink.Axis?
local function couple_state(ctx, state, axis)
  if state then
    ctx:pin(state.axes[1], "%s has them as its batch")
    ctx:couple { axis or false, state.axes[2] or false }
  end
end

---@type shears.shrink.Rule
return function(ctx)
  local args = ctx.args
  local weight_ih, weight_hh = args.weight_ih, args.weight_hh
  if not linear_conv.are_fixed(weight_ih, weight_hh, args.bias_ih, args.bias_hh, args.weight_hr) then
    return reductions.opaque(ctx)
  end
  ctx:pin(args.input.axes[1], "%s has them as its steps")
  ctx:pin(args.input.axes[2], "%s has them as its batch")
  if args.lengths then
    ctx:pin_all(args.lengths, "%s has them as its batch")
  end
  local size = weight_hh.shape[1] // GATE_COUNTS[ctx.operator.name]
  local cells = couple_gates(ctx, size)
  local input_constants = connect_weight(ctx, args.input.axes[3], "weight_ih", "bias_ih")
  cells = RuleContext.with_constants(cells, find_zero_cells(ctx, size, input_constants))
  local hidden = cells
  if args.weight_hr then
    local zeros = {}
    for position, constant in pairs(connect_weight(ctx, cells, "weight_hr")) do
      if constant == 0 and starts_at_zero(args.hidden, position) then
        zeros[position] = 0
      end
    end
    hidden = RuleContext.with_constants(args.weight_hr.axes[1], zeros)
  end
  connect_weight(ctx, hidden, "weight_hh", "bias_hh")
  couple_state(ctx, args.hidden, hidden)
  couple_state(ctx, args.cell, cells)
  ctx.results[1].axes[3], ctx.results[2].axes[2] = hidden, hidden
  if ctx.results[3] then
    ctx.results[3].axes[2] = cells
  end
end
