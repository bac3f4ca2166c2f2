-- Converts the output of scripts to lines for the host's log.

--- Closing it flushes an unterminated line.
---@class shears.Output
---@field print fun(...: any)
---@field write fun(...: string|number)

---@param log fun(line: string)
---@return shears.Output
return function(log)
  local pending = {}

  local function flush()
    local line = table.concat(pending)
    pending = {}
    log(line)
  end

  local output = {}

  function output.write(...)
    for piece, newline in table.concat({ ... }):gmatch "([^\n]*)(\n?)" do
      pending[#pending + 1] = piece ~= "" and piece or nil
      if newline ~= "" then
        flush()
      end
    end
  end

  function output.print(...)
    local texts = table.pack(...)
    for index = 1, texts.n do
      texts[index] = tostring(texts[index])
    end
    output.write(table.concat(texts, "\t"), "\n")
  end

  return setmetatable(output, {
    __close = function()
      if pending[1] then
        flush()
      end
    end,
  })
end
