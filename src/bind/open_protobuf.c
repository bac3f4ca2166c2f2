/* The protobuf wire format over Lua strings, and other helpers for ONNX files. A span of a string is `bytes,
 * first, last`, as in string.sub. */
#include <inttypes.h>
#include <string.h>

#include "bind/bind.h"
#include "format/protobuf.h"
#include "os/path.h"

static protobuf_reader check_span(lua_State *L) {
  size_t size = 0;
  const char *bytes = luaL_checklstring(L, 1, &size);
  lua_Integer first = luaL_checkinteger(L, 2);
  lua_Integer last = luaL_checkinteger(L, 3);
  luaL_argcheck(L, first >= 1 && last >= first - 1 && (uint64_t)last <= size, 2, "not a span of the string");
  return (protobuf_reader){(const unsigned char *)bytes, (size_t)first - 1, (size_t)last};
}

/* core.read_protobuf_field(span) -> number, wire type, first and last of the content, a varint's value */
static int read_field(lua_State *L) {
  protobuf_reader reader = check_span(L);
  protobuf_field field = {};
  bind_check(L, protobuf_read_field(bind_get_context(L), &reader, &field), nullptr);
  lua_pushinteger(L, field.number);
  lua_pushinteger(L, field.wire);
  lua_pushinteger(L, (lua_Integer)field.start + 1);
  lua_pushinteger(L, (lua_Integer)reader.position);
  lua_pushinteger(L, (lua_Integer)field.value);
  return 5;
}

/* core.read_protobuf_varints(span) -> an int64 vector */
static int read_varints(lua_State *L) {
  protobuf_reader reader = check_span(L);
  int64_t count = (int64_t)protobuf_count_varints(&reader);
  int64_t *values = tensor_data(bind_new_tensor(L, SHEARS_INT64, SHAPE(count)));
  for (int64_t i = 0; reader.position < reader.end; i++) {
    uint64_t value = 0;
    bind_check(L, protobuf_read_varint(bind_get_context(L), &reader, &value), nullptr);
    values[i] = (int64_t)value;
  }
  return 1;
}

/* core.encode_protobuf_varint(integer) -> bytes */
static int encode_varint(lua_State *L) {
  unsigned char bytes[PROTOBUF_MAX_VARINT_SIZE];
  size_t size = protobuf_write_varint((uint64_t)luaL_checkinteger(L, 1), bytes);
  lua_pushlstring(L, (const char *)bytes, size);
  return 1;
}

/* core.read_protobuf_tensor(span, dtype, shape) -> the tensor whose elements fill the span */
static int read_tensor(lua_State *L) {
  protobuf_reader reader = check_span(L);
  shears_dtype dtype = bind_check_dtype(L, 4, "type");
  shape s = bind_check_integers(L, 5, "shape");
  bind_check(L, shape_check(bind_get_context(L), s), nullptr);
  size_t size = reader.end - reader.position;
  uint64_t expected_size = (uint64_t)shape_count_elements(s) * dtype_get_size(dtype);
  if (size != expected_size)
    bind_fail(L, "expected %" PRIu64 " bytes for %s of shape %s, got %zu", expected_size,
              dtype_get_name(dtype), shape_format(s).text, size);
  unsigned char *elements = tensor_data(bind_new_tensor(L, dtype, s));
  if (size > 0)
    memcpy(elements, reader.bytes + reader.position, size);
  for (size_t i = 0; dtype == SHEARS_BOOL && i < size; i++)
    elements[i] = elements[i] != 0;
  return 1;
}

/* core.encode_protobuf_tensor(dense tensor) -> bytes */
static int encode_tensor(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 1, "tensor");
  luaL_argcheck(L, tensor_is_dense(t), 1, "not dense");
  size_t size = (size_t)tensor_count(t) * dtype_get_size(t->dtype);
  lua_pushlstring(L, size > 0 ? tensor_data(t) : "", size);
  return 1;
}

/* core.resolve_path(path) -> the canonical path, or nil if it does not exist or the sandbox denies it */
static int resolve_path(lua_State *L) {
  char resolved[PATH_BUFFER_SIZE];
  const char *path = luaL_checkstring(L, 1);
  const binding *state = bind_get_state(L);
  bool is_denied = state->check_path && state->check_path(state->engine, path, false) != SHEARS_OK;
  lua_pushstring(L, !is_denied && path_resolve(path, resolved) ? resolved : nullptr);
  return 1;
}

/* core.set_loading_limit(bytes, or 0 for none) -> the previous limit */
static int set_loading_limit(lua_State *L) {
  lua_Integer limit = luaL_checkinteger(L, 1);
  luaL_argcheck(L, limit >= 0, 1, "negative");
  job_mode *mode = &bind_get_context(L)->mode;
  lua_pushinteger(L, (lua_Integer)mode->loading_limit);
  mode->loading_limit = (size_t)limit;
  return 1;
}

void bind_open_protobuf(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"read_protobuf_field", read_field},       {"read_protobuf_varints", read_varints},
      {"encode_protobuf_varint", encode_varint}, {"read_protobuf_tensor", read_tensor},
      {"encode_protobuf_tensor", encode_tensor}, {"resolve_path", resolve_path},
      {"set_loading_limit", set_loading_limit},  {},
  };
  luaL_setfuncs(L, functions, 0);
}
