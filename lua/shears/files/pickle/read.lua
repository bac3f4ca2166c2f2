-- Reads a pickle of protocols 2 to 5 as data. No global is imported or called: each is looked up in the
-- caller's handlers, and otherwise becomes an opaque table.
local Unpickler = require "shears.files.pickle.unpickler"
local container_metadata = require "shears.base.container_metadata"
local errors = require "shears.base.errors"

local HIGHEST_PROTOCOL = 5

---Current names of renamed Python modules.
local MODULE_ALIASES = { __builtin__ = "builtins", ["numpy._core.multiarray"] = "numpy.core.multiarray" }
MODULE_ALIASES["numpy._core.numeric"] = "numpy.core.numeric"

---@param vm shears.Unpickler
---@param module any
---@param member any
local function push_global(vm, module, member)
  for _, part in ipairs { module or false, member or false } do
    vm:expect(type(part) == "string" and #part <= Unpickler.MAX_NAME_LENGTH, "a name", part)
  end
  local full_name = (MODULE_ALIASES[module] or module) .. "." .. member
  local name = vm:create_container("name", full_name)
  vm:put(name, "__name__", full_name)
  vm:push(name)
end

---@param vm shears.Unpickler
---@param class string
---@param arguments table?
---@return table
local function create_opaque_object(vm, class, arguments)
  local object = vm:create_container("object", class)
  vm:put(object, "__class__", class)
  if arguments and container_metadata.get(arguments).length > 0 then
    vm:put(object, "__args__", arguments)
  end
  return object
end

---@param vm shears.Unpickler
local function call_global(vm)
  local arguments = vm:check_sequence(vm:pop())
  local callee = vm:pop()
  local metadata = container_metadata.get(callee)
  vm:expect(metadata and metadata.class, "a callable", callee)
  ---@cast metadata shears.ContainerMetadata
  local handler = metadata.kind == "name" and vm.handlers.functions[metadata.class] or nil
  local result = handler and handler(vm, table.unpack(arguments, 1, 8))
  vm:push(result == nil and create_opaque_object(vm, metadata.class, arguments) or result)
end

---Copies `state` into the fields of `object`. It is a dict, or a pair of dicts if the class has `__slots__`.
---@param vm shears.Unpickler
---@param object table
---@param state any
local function set_attributes(vm, object, state)
  if container_metadata.get_kind(state) == "dict" then
    vm:update(object, state)
  elseif
    container_metadata.get_kind(state) == "tuple"
    and container_metadata.get(state).length == 2
    and (state[1] == nil or container_metadata.get_kind(state[1]) == "dict")
    and container_metadata.get_kind(state[2]) == "dict"
  then
    vm:update(vm:update(object, state[1] or container_metadata.new "dict"), state[2])
  else
    vm:put(object, "__state__", state)
  end
end

---@param vm shears.Unpickler
local function set_state(vm)
  local state = vm:pop()
  local target = vm:peek()
  local metadata = container_metadata.get(target)
  vm:expect(metadata and (metadata.kind == "object" or metadata.kind == "dict"), "an object", target)
  ---@cast metadata shears.ContainerMetadata
  if metadata.kind == "dict" then
    metadata.attributes = container_metadata.get_kind(state) == "dict" and state or nil
    return
  end
  local setter = vm.handlers.setters[metadata.class]
  local replacement = setter and setter(vm, state)
  if replacement ~= nil then
    vm:replace(replacement)
  else
    set_attributes(vm, target, state)
  end
end

---@param vm shears.Unpickler
---@param count integer? by default, all values above the last mark
local function append_items(vm, count)
  local values, length = vm:pop_many(count)
  local kind = container_metadata.get_kind(vm:peek())
  vm:expect(kind == "list" or kind == "object", "a list to append to", vm:peek())
  vm:extend(vm:peek(), values, length)
end

---@param vm shears.Unpickler
---@param count integer?
local function set_items(vm, count)
  local values, length = vm:pop_many(count)
  local kind = container_metadata.get_kind(vm:peek())
  vm:expect(kind == "dict" or kind == "object", "a dict to add to", vm:peek())
  vm:expect(length % 2 == 0, "keys and values in pairs", length)
  for i = 1, length, 2 do
    vm:put(vm:peek(), values[i], values[i + 1])
  end
end

---An integer wider than 64 bits, as in the state of a random generator, becomes an object with its hex
---digits.
---@param vm shears.Unpickler
---@param bytes string little-endian, in two's complement
---@return integer|table
local function decode_long(vm, bytes)
  if #bytes <= 8 then
    return #bytes == 0 and 0 or (string.unpack("<i" .. #bytes, bytes))
  end
  local object = create_opaque_object(vm, "builtins.int")
  local digits = bytes:reverse():gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end)
  vm:put(object, "hex", digits)
  return object
end

---@alias shears.PickleInstruction fun(vm: shears.Unpickler)

---@param value any
---@return shears.PickleInstruction
local function push_constant(value)
  return function(vm)
    vm:push(value)
  end
end

---@param format string
---@return shears.PickleInstruction
local function push_number(format)
  return function(vm)
    vm:push(vm:read_number(format))
  end
end

---Pushes a length-prefixed string or bytes object.
---@param length_format string
---@return shears.PickleInstruction
local function push_string(length_format)
  return function(vm)
    vm:push(vm:read_bytes(vm:read_number(length_format)))
  end
end

---@param length_format string
---@return shears.PickleInstruction
local function push_long(length_format)
  return function(vm)
    vm:push(decode_long(vm, vm:read_bytes(vm:read_number(length_format))))
  end
end

---@param kind "list"|"tuple"|"dict"
---@param count integer? the number of values to pop; by default, all above the last mark
---@return shears.PickleInstruction
local function push_collection(kind, count)
  return function(vm)
    vm:push(vm:extend(vm:create_container(kind), vm:pop_many(count)))
  end
end

---@param method function
---@param format string
---@return shears.PickleInstruction
local function with_memo_index(method, format)
  return function(vm)
    method(vm, vm:read_number(format))
  end
end

---By opcode, with the names from Python's `pickletools`. Sets become lists.
---@type table<string, shears.PickleInstruction>
local INSTRUCTIONS = {
  ["N"] = push_constant(nil), -- NONE
  ["\x88"] = push_constant(true), -- NEWTRUE
  ["\x89"] = push_constant(false), -- NEWFALSE
  ["K"] = push_number "<I1", -- BININT1
  ["M"] = push_number "<I2", -- BININT2
  ["J"] = push_number "<i4", -- BININT
  ["G"] = push_number ">d", -- BINFLOAT
  ["\x8A"] = push_long "<I1", -- LONG1
  ["\x8B"] = push_long "<i4", -- LONG4
  ["I"] = function(vm) -- INT, which Python 2 writes for 64 bits
    local digits = vm:read_line()
    vm:push(tonumber(vm:expect(digits:find "^%-?%d+$" and tonumber(digits), "an integer", digits)))
  end,

  ["U"] = push_string "<I1", -- SHORT_BINSTRING
  ["T"] = push_string "<i4", -- BINSTRING
  ["\x8C"] = push_string "<I1", -- SHORT_BINUNICODE
  ["X"] = push_string "<I4", -- BINUNICODE
  ["\x8D"] = push_string "<i8", -- BINUNICODE8
  ["C"] = push_string "<I1", -- SHORT_BINBYTES
  ["B"] = push_string "<I4", -- BINBYTES
  ["\x8E"] = push_string "<i8", -- BINBYTES8
  ["\x96"] = push_string "<i8", -- BYTEARRAY8

  [")"] = push_collection("tuple", 0), -- EMPTY_TUPLE
  ["\x85"] = push_collection("tuple", 1), -- TUPLE1
  ["\x86"] = push_collection("tuple", 2), -- TUPLE2
  ["\x87"] = push_collection("tuple", 3), -- TUPLE3
  ["t"] = push_collection "tuple", -- TUPLE
  ["]"] = push_collection("list", 0), -- EMPTY_LIST
  ["l"] = push_collection "list", -- LIST
  ["\x8F"] = push_collection("list", 0), -- EMPTY_SET
  ["\x91"] = push_collection "list", -- FROZENSET
  ["}"] = push_collection("dict", 0), -- EMPTY_DICT
  ["e"] = append_items, -- APPENDS
  ["\x90"] = append_items, -- ADDITEMS
  ["u"] = set_items, -- SETITEMS
  ["a"] = function(vm) -- APPEND
    append_items(vm, 1)
  end,
  ["s"] = function(vm) -- SETITEM
    set_items(vm, 2)
  end,

  ["c"] = function(vm) -- GLOBAL
    push_global(vm, vm:read_line(), vm:read_line())
  end,
  ["\x93"] = function(vm) -- STACK_GLOBAL
    local parts = vm:pop_many(2)
    push_global(vm, parts[1], parts[2])
  end,
  ["R"] = call_global, -- REDUCE
  ["\x81"] = call_global, -- NEWOBJ
  ["\x92"] = function(vm) -- NEWOBJ_EX
    local keywords = vm:pop()
    call_global(vm)
    vm:push(keywords)
    set_state(vm)
  end,
  ["b"] = set_state, -- BUILD
  ["Q"] = function(vm) -- BINPERSID
    vm:push(vm.handlers.persistent(vm, vm:pop()))
  end,

  ["q"] = with_memo_index(Unpickler.memoize, "<I1"), -- BINPUT
  ["r"] = with_memo_index(Unpickler.memoize, "<I4"), -- LONG_BINPUT
  ["h"] = with_memo_index(Unpickler.push_memoized, "<I1"), -- BINGET
  ["j"] = with_memo_index(Unpickler.push_memoized, "<I4"), -- LONG_BINGET
  ["\x94"] = function(vm) -- MEMOIZE
    vm:memoize(vm.memo_size)
  end,
  ["("] = function(vm) -- MARK
    vm.marks[#vm.marks + 1] = vm.top
  end,
  ["0"] = Unpickler.pop, -- POP
  ["1"] = Unpickler.pop_many, -- POP_MARK
  ["2"] = function(vm) -- DUP
    vm:push(vm:peek())
  end,
  ["\x95"] = function(vm) -- FRAME, a hint for buffering
    vm:read_bytes(8)
  end,
  ["\x80"] = function(vm) -- PROTO
    local protocol = vm:read_number "<I1"
    if protocol > HIGHEST_PROTOCOL then
      errors.fail("%s: expected a pickle protocol of at most %d, got %d", vm.path, HIGHEST_PROTOCOL, protocol)
    end
  end,
}
local STOP = "."

---@param file userdata
---@param path string
---@param offset integer
---@param handlers shears.PickleHandlers
---@return any value
---@return integer offset of the byte after the pickle
return function(file, path, offset, handlers)
  local vm = Unpickler.new(file, path, offset, handlers)
  local opcode = vm:read_bytes(1)
  while opcode ~= STOP do
    local instruction = INSTRUCTIONS[opcode]
    if not instruction then
      vm:fail("expected an opcode of protocols 2 to 5, got the byte %02x", opcode:byte())
    end
    vm:count_step()
    instruction(vm)
    opcode = vm:read_bytes(1)
  end
  return vm:finish(), vm.offset
end
