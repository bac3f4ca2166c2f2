-- Fuzzes one target. A call with a new outcome is added to the corpus and mutated further, so that the search
-- passes successive argument checks.
local core = require "shears.core"
local errors = require "shears.base.errors"
local fixtures = require "fixtures"
local values = require "values"

local pick = values.pick
local search = {}

-- A huge epoch or layer count is not a failure; the call is aborted after MAX_INSTRUCTIONS.
local MAX_INSTRUCTIONS = 5000000
local TIMEOUT_MESSAGE = "instruction limit exceeded"
local MAX_RESULT_ELEMENTS = 1 << 16

--- The valid names from the most recent "unknown option" error.
local valid_options
local raise_unknown = errors.raise_unknown
function errors.raise_unknown(error_prefix, category, name, valid_names)
  valid_options = category == "option" and valid_names or nil
  return raise_unknown(error_prefix, category, name, valid_names)
end

function search.evaluate(source)
  return assert(load("return " .. source, "=call", "t", fixtures))()
end

-- Reads every element of a result and runs its backward, so that a sanitizer detects invalid shapes or
-- strides.
local function exercise_result(result)
  if core.is_tensor(result) and result:numel() <= MAX_RESULT_ELEMENTS then
    result:clone():sum():backward()
  end
end

local function raise_timeout()
  error(TIMEOUT_MESSAGE, 0)
end

--- Returns whether the call succeeded, and its result or message; or nil if an argument fails to evaluate.
local function call_target(target, call)
  local args = table.pack(pcall(search.evaluate, table.concat(call, ", ")))
  if not args[1] then
    return nil
  end
  debug.sethook(raise_timeout, "", MAX_INSTRUCTIONS)
  local succeeded, result = pcall(target.value, table.unpack(args, 2, args.n))
  debug.sethook()
  core.set_grad_enabled(true)
  core.set_tracing(false)
  core.defer_interrupts(false)
  core.set_loading_limit(0)
  pcall(exercise_result, result)
  return succeeded, result
end

local function set_option(call, name, value)
  local last = call[#call] or ""
  local has_options = last:find "^{[%w_]+ =.*}$"
  local entries = { ("%s = %s"):format(name, value) }
  if has_options then
    table.remove(call)
    for _, entry in ipairs(values.split(last:sub(2, -2))) do
      if entry:match "^[%w_]+" ~= name then
        table.insert(entries, entry)
      end
    end
  end
  call[#call + 1] = "{" .. table.concat(entries, ", ") .. "}"
end

local function mutate_call(target, parent, options)
  local call, choice = { table.unpack(parent) }, math.random(10)
  local first = target.receivers and (target.requires_receiver or math.random(12) > 1) and 2 or 1
  local index = math.random(first, math.max(#call + 1, first))
  local expected_value = parent.error_message
    and math.random(3) > 1
    and values.generate_expected(parent.error_message)
  local parameter_name = expected_value and parent.error_message:match "([%w_]+): expected"
  if options[parameter_name] and choice <= 5 then
    set_option(call, parameter_name, expected_value)
  elseif expected_value then
    call[parent.error_message:find "got nil" and #call + 1 or index] = expected_value
  elseif #options > 0 and choice <= 4 then
    set_option(call, pick(options), values.generate_any())
  elseif choice == 5 and index <= #call then
    table.remove(call, index)
  elseif choice == 6 and target.receivers then
    call[1] = pick(target.receivers)
  else
    call[index] = values.mutate(call[index] or "nil")
  end
  return call
end

local function is_raw_error(message)
  return message:find "%[shears%]/" or message:find "attempt to " or message:find "bad argument"
end

local function uses_internals(text)
  return text:find "core%.[^o]" or text:find "finalize%("
end

--- Makes about `count` calls, and notifies `listener` of the start and the outcome of each.
function search.run(target, count, listener)
  local corpus, seen, options = {}, {}, {}
  local function run_call(call)
    local text = ("%s(%s)"):format(target.callee, table.concat(call, ", "))
    listener.on_start(text)
    valid_options = nil
    local succeeded, result = call_target(target, call)
    for _, name in ipairs(valid_options or {}) do
      if not options[name] then
        options[#options + 1], options[name] = name, true
      end
    end
    local outcome = "success with " .. #call
    if succeeded then
      listener.on_return(result, text)
    elseif succeeded == nil or result == TIMEOUT_MESSAGE then
      return succeeded == false and listener.on_timeout(text)
    else
      call.error_message = type(result) == "table" and result.text or tostring(result)
      outcome = call.error_message:match "given twice"
        or call.error_message:gsub(", got .*", ""):gsub('%b""', ""):gsub("%b[]", ""):gsub("%d+ ", "")
      if target.is_public and is_raw_error(call.error_message) and not uses_internals(text) then
        listener.on_raw_error(text, call.error_message)
      elseif not seen[outcome] then
        listener.on_rejection(text, call.error_message)
      end
    end
    if not seen[outcome] then
      seen[outcome] = true
      for _ = 1, succeeded and 4 or 1 do -- successful calls are sampled more often
        table.insert(corpus, call)
      end
    end
  end

  local receiver = target.receivers and pick(target.receivers)
  run_call { receiver }
  run_call(receiver and { receiver, "{unknown_option = 1}" } or { "{unknown_option = 1}" })
  for _, call in ipairs(target.seed_calls) do
    local probe = { table.unpack(call) }
    set_option(probe, "unknown_option", 1)
    run_call(probe)
    run_call(call)
  end
  for _ = 1, count do
    local parent = #target.seed_calls > 0 and math.random(2) == 1 and pick(target.seed_calls)
      or corpus[1] and pick(corpus)
      or { receiver }
    run_call(mutate_call(target, parent, options))
  end
end

return search
