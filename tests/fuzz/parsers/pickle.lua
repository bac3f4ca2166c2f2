-- An input is a letter followed by pickle opcodes. The letter selects the PyTorch container format: "o" for
-- legacy, "s" for TorchScript, and any other for zip.
local archives = require "archives"
local fuzz_helpers = require "fuzz_helpers"
local load_bytes = require "load_bytes"
local pickles = require "pickles"

local call, integers, tensor, text, tuple =
  pickles.encode_call,
  pickles.encode_integers,
  pickles.encode_tensor,
  pickles.encode_text,
  pickles.encode_tuple
local FLOATS, INDICES = pickles.FLOATS, pickles.INDICES
local VECTOR, PAIR = tensor(FLOATS, 1, { 2 }, { 1 }), tensor(INDICES, 0, { 2 }, { 1 })

local function encode_rebuild(name, ...)
  return call("torch._utils", "_rebuild_" .. name, ...)
end

local function encode_dict(...)
  return "}(" .. table.concat { ... } .. "u"
end

archives.lower_decompression_limit()

local pickle = { mutation_count = 2500 }

function pickle.create_seeds()
  local dtype = call("numpy", "dtype", text "f4", "\x89\x88") .. tuple("K\3", text "<") .. "b"
  local bytes = pickles.encode_storage("ByteStorage", "0", 16)
  local geometry = "K\0" .. integers { 2, 2 } .. integers { 2, 1 }
  local quantized_storage = pickles.encode_storage("QInt8Storage", "0", 16) .. geometry
  local columns = tensor(INDICES, 0, { 2 }, { 0 })
  local leaf = pickles.encode_module(
    encode_dict(text "weight", encode_rebuild("parameter", VECTOR, "\x88}"), text "bias", "N"),
    "}"
  )
  local transient = text "_non_persistent_buffers_set"
    .. call("__builtin__", "set", "]" .. text "mean" .. "a")
  local script = "c__torch__\nM\n)\x81" .. encode_dict(text "weight", VECTOR, text "x", "K\1") .. "b"
  return {
    "z(N\x88\x89K\1M\1\2J\1\2\3\4G\63\240\0\0\0\0\0\0\x8A\9abcdefghi\x8B\1\0\0\0aI-12\nl",
    "z\x80\5\x95\0\0\0\0\0\0\0\0(U\1aT\1\0\0\0b\x8C\1cC\1dB\1\0\0\0e\x8D\0\0\0\0\0\0\0\0\x96\0\0\0\0\0\0\0\0t",
    "z]\x94q\1r\2\0\0\0(h\0j\2\0\0\0\x86\x85\x8F(K\1\x90(K\2\x9122\x87N0(N1e",
    "z\x8C\1m\x8C\1C\x93)}\x92(N" .. encode_dict(text "a", "K\1") .. "tbK\1aK\2K\3s",
    "z" .. call("collections", "OrderedDict", "]K\1K\2\x86a") .. text "w" .. VECTOR .. "s" .. encode_dict(
      text "_metadata",
      "}"
    ) .. "b",
    "z" .. tuple(
      call("collections", "Counter", encode_dict "K\1K\2"),
      call("collections", "defaultdict"),
      call("collections", "deque", "]")
    ),
    "z" .. tuple(
      call("_codecs", "encode", text "\xC3\xA9", text "latin1"),
      call("builtins", "bytearray", "C\1a")
    ),
    "z"
      .. call("numpy._core.multiarray", "_reconstruct")
      .. "q\1"
      .. tuple("K\1", integers { 1, 2 }, dtype, "\x88C\8abcdefgh")
      .. "b",
    "z" .. call("numpy.core.multiarray", "scalar", dtype, "C\4abcd"),
    "z" .. call("numpy.core.numeric", "_frombuffer", "C\4abcd", dtype, integers { 1 }, text "C"),
    "z" .. tuple(
      call("torch", "Size", integers { 2 }),
      call("torch", "device", text "cuda", "K\0"),
      "ctorch\nfloat16\n"
    ),
    "z" .. encode_rebuild(
      "tensor_v3",
      bytes,
      geometry,
      "\x89}ctorch\nuint16\n",
      encode_dict(text "neg", "\x88")
    ),
    "z" .. call(
      "torch._tensor",
      "_rebuild_from_type_v2",
      "ctorch._utils\n_rebuild_tensor\nN",
      tuple(FLOATS, geometry),
      "}"
    ),
    "z" .. encode_rebuild(
      "qtensor",
      quantized_storage,
      tuple "ctorch\nper_tensor_affine\nG\63\224\0\0\0\0\0\0K\1"
    ),
    "z" .. encode_rebuild(
      "qtensor",
      quantized_storage,
      tuple("ctorch\nper_channel_affine\n", VECTOR, PAIR, "K\1")
    ),
    "z" .. encode_rebuild(
      "sparse_tensor",
      text "torch.sparse_csr",
      tuple(PAIR, PAIR, VECTOR, integers { 1, 3 })
    ),
    "z" .. encode_rebuild(
      "sparse_tensor",
      text "torch.sparse_csc",
      tuple(PAIR, columns, tensor(FLOATS, 0, { 2, 2 }, { 2, 1 }), integers { 1, 1, 2 })
    ),
    "z" .. pickles.encode_module("}", encode_dict(text "a", leaf, "q\1", text "b", "h\1"), transient),
    "o" .. pickles.encode_sparse(3),
    "o" .. tuple(PAIR, tensor(FLOATS:sub(1, -3) .. tuple(text "view", "K\1K\2") .. "tQ", 1, { 1 }, { 1 })),
    "o" .. tuple(VECTOR, PAIR, tuple(text "module", "cm\nM\n", text "m.py") .. "Q"),
    "s" .. script:sub(1, -3) .. text "child" .. script .. "ub",
    "s" .. tuple(
      call("torch.jit._pickle", "build_intlist", "]K\1a"),
      "c__torch__\nP\n)\x81" .. tuple(VECTOR) .. "b"
    ),
    "s}",
  }
end

-- Integers are encoded in eight bytes, so any value can be substituted in place.
function pickle.mutate(bytes)
  local first, last = bytes:find("\x8A\8........", math.random(#bytes + 1))
  local number = math.random(2) == 1 and math.random(-1, 4) or (1 << math.random(0, 63)) - math.random(0, 1)
  return first
    and math.random(4) == 1
    and bytes:sub(1, first - 1) .. pickles.encode_integer(number) .. bytes:sub(last + 1)
end

local function wrap_pickle(kind, body)
  if kind == "o" then
    return pickles.encode_legacy_file(body)
  end
  local members = {
    { "m/data.pkl", "\x80\2" .. body .. "." },
    { "m/data/0", pickles.FLOAT_BYTES },
    { "m/data/1", pickles.INDEX_BYTES },
  }
  if kind == "s" then
    table.insert(members, { "m/constants.pkl", tuple(VECTOR) .. "." })
    table.insert(members, { "m/constants/0", pickles.FLOAT_BYTES })
    table.insert(members, { "m/code/__torch__.py", archives.SCRIPT_CODE })
  end
  return archives.encode_zip(members)
end

function pickle.load(path)
  local bytes = fuzz_helpers.read_file(path)
  return load_bytes(path, wrap_pickle(bytes:sub(1, 1), bytes:sub(2)))
end

function pickle.exercise(value)
  fuzz_helpers.read_tensors(value)
  fuzz_helpers.save_to_bytes(value, ".pt")
end

return pickle
