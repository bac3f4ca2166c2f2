-- Text in aligned columns.

---The first `left_count` columns are left-aligned, and the others right-aligned.
---@param lines string[][] the cells of each line; all lines have the same length
---@param left_count integer
---@return string
return function(lines, left_count)
  local widths, text = {}, {}
  for _, cells in ipairs(lines) do
    for column, cell in ipairs(cells) do
      widths[column] = math.max(widths[column] or 0, #cell)
    end
  end
  for i, cells in ipairs(lines) do
    local padded_cells = {}
    for column, cell in ipairs(cells) do
      local padding = (" "):rep(widths[column] - #cell)
      padded_cells[column] = column <= left_count and cell .. padding or padding .. cell
    end
    text[i] = table.concat(padded_cells, "  "):match "^(.-) *$"
  end
  return table.concat(text, "\n")
end
