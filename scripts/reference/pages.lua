-- Generates the reference pages of the Lua API.
local Writer = require "reference.writer"
local maps = require "shears.base.maps"
local notation = require "reference.notation"
local tensor_functions = require("shears.tensor").functions

-- A member of `sh` is assigned to the first page that lists it, or else to the last page.
local PAGES = {
  {
    file = "tensors",
    title = "Tensors",
    names = "Tensor SparseTensor sparse_coo_tensor QuantizedTensor linalg",
  },
  {
    file = "autograd",
    title = "Gradients and random numbers",
    names = "no_grad enable_grad set_grad_enabled is_grad_enabled manual_seed get_rng_state set_rng_state"
      .. " Generator autograd",
  },
  { file = "nn", title = "Modules and layers", names = "nn" },
  { file = "training", title = "Training", names = "train evaluate data datasets optim" },
  { file = "pruning", title = "Pruning", names = "Pruner schedule prune sparsity sensitivity rewind shrink" },
  { file = "sparsifier", title = "Sparsifiers", names = "sparsifier" },
  {
    file = "parametrizations",
    title = "Parametrizations",
    names = "parametrize parametrizations weight_norm remove_weight_norm",
  },
  { file = "quantization", title = "Quantization", names = "quant" },
  {
    file = "plans",
    title = "Plans, graphs and recovery",
    names = "compile trace distill recalibrate report Search",
  },
  { file = "files", title = "Recipes, files and the rest", names = "recipe load save deepcopy onnx" },
}

---Writes the tensor's fields, and a table with one row per tensor function that lists all its call forms.
---@param writer reference.Writer
---@param tensor reference.Entry
---@param functions reference.Entry[]
local function write_operators(writer, tensor, functions)
  local forms = {}
  local function add_form(entry, call)
    local name = entry.inherited and entry.name:gsub("_$", "") or entry.name
    if forms[name] then
      forms[name][1] = ("%s `%s`"):format(forms[name][1], call)
    else
      local text = table.concat({ entry.text, table.unpack(writer:list_details(entry)) }, "<br>")
      forms[name] = { ("`%s%s`"):format(call, notation.format_arguments(entry.params)), text }
    end
  end
  for _, entry in ipairs(functions) do
    add_form(entry, entry.path)
  end
  for _, member in ipairs(tensor.members) do
    if member.params and not member.hidden then
      add_form(member, "t:" .. member.name)
    end
  end
  local rows = {}
  for i, name in ipairs(maps.sorted_keys(forms)) do
    rows[i] = forms[name]
  end

  writer:add_heading(2, "Fields of a tensor", tensor)
  writer:add_paragraph(tensor.text)
  writer:add_fields(tensor)
  writer:add_heading(2, "Functions and methods")
  writer:add_paragraph "A method takes `t` for the function's first argument. With a final `_`, it writes to `t`."
  writer:add_table("| Call | Result |", rows)
  for _, entry in ipairs { tensor, table.unpack(functions) } do
    writer:add_referenced_types(entry)
  end
end

---Returns the public members of `sh` grouped by page, and separately the tensor functions.
---@param root reference.Entry
---@return reference.Entry[][]
---@return reference.Entry[]
local function assign_pages(root)
  local entries_by_page, operators, unassigned = {}, {}, {}
  for _, member in ipairs(root.members) do
    if not member.hidden then
      unassigned[member.name] = member
    end
  end
  for i, page in ipairs(PAGES) do
    entries_by_page[i] = {}
    for name in page.names:gmatch "%S+" do
      entries_by_page[i][#entries_by_page[i] + 1], unassigned[name] = unassigned[name], nil
    end
  end
  for _, member in ipairs(root.members) do
    if unassigned[member.name] then
      table.insert(tensor_functions[member.name] and operators or entries_by_page[#PAGES], member)
    end
  end
  return entries_by_page, operators
end

---@class reference.Page
---@field file string
---@field title string
---@field summary string the page's row in the index
---@field text string

---@param api reference.PublicApi
---@return reference.Page[]
return function(api)
  local entries_by_page, operators = assign_pages(api.root)
  local type_links, pages = {}, {}
  for i, page in ipairs(PAGES) do
    local file = page.file .. ".md"
    local writer = Writer(file, api.types, type_links)
    if page.file == "tensors" then
      write_operators(writer, api.types["shears.Tensor"], operators)
    elseif page.file == "nn" then
      writer:add_heading(2, "Classes", api.types["shears.Object"])
      writer:add_body(api.types["shears.Object"])
    end
    for _, entry in ipairs(entries_by_page[i]) do
      writer:add_entry(entry, 2)
    end
    pages[i] =
      { file = file, title = page.title, summary = writer:format_summary(), text = writer:format_page() }
  end
  for _, page in ipairs(pages) do
    page.text = page.text:gsub("<<([%w_.]+)>>", type_links)
  end
  return pages
end
