/* Helpers for deepcopy, save and load. Their arguments may come from a file, so all are validated. */
#include <string.h>

#include "bind/bind.h"

/* core.view_storage(tensor, shape, strides, offset) -> a nonempty view of its storage, without history. It is
 * read-only if `tensor` is. */
static int view_storage(lua_State *L) {
  tensor **handle = bind_reserve_tensor(L);
  context *ctx = bind_get_context(L);
  const tensor *source = bind_check_tensor(L, 1, "view");
  shape s = bind_check_integers(L, 2, "shape"), strides = bind_check_integers(L, 3, "strides");
  int64_t offset = bind_check_integer(L, 4, "offset");
  bind_check(L, shape_check(ctx, s), "view");
  int64_t capacity = (int64_t)(source->storage->size / dtype_get_size(source->dtype));
  bool is_valid = bind_is_view_in_bounds(s, strides, offset, capacity);
  for (int axis = 0; axis < strides.rank; axis++)
    is_valid &= strides.sizes[axis] <= MAX_ELEMENTS;
  if (!is_valid)
    bind_fail(L, "a view of shape %s and strides %s at offset %lld does not fit %lld elements",
              shape_format(s).text, shape_format(strides).text, (long long)offset, (long long)capacity);
  *handle = tensor_alias(ctx, source);
  if (!*handle)
    bind_fail(L, "view: %s", ctx->error.message);
  (*handle)->shape = s;
  (*handle)->offset = offset;
  memcpy((*handle)->strides, strides.sizes, (size_t)s.rank * sizeof(int64_t));
  bind_register_tensor(L, -1);
  return 1;
}

/* core.copy_elements(tensor) -> a dense copy, recorded by neither autograd nor the tracer */
static int copy_elements(lua_State *L) {
  const tensor *source = bind_check_tensor(L, 1, "copy");
  tensor *copy = bind_new_tensor(L, source->dtype, source->shape);
  /* The allocation may have run a finalizer. */
  if (!shape_equal(copy->shape, source->shape))
    bind_fail(L, "copy: the tensor changed its shape");
  tensor_copy(copy, source);
  return 1;
}

/* core.string_to_tensor(string) -> its bytes, as uint8 */
static int string_to_tensor(lua_State *L) {
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  memcpy(tensor_data(bind_new_tensor(L, SHEARS_UINT8, SHAPE((int64_t)size))), bytes, size);
  return 1;
}

static int tensor_to_string(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 1, "string");
  if (t->dtype != SHEARS_UINT8 || !tensor_is_dense(t))
    bind_fail_expected(L, 1, "string", "a contiguous uint8 tensor");
  lua_pushlstring(L, tensor_data(t), (size_t)tensor_count(t));
  return 1;
}

/* core.get_loading_module() -> the chunk name of the library module being loaded; nil if a script's frame is
 * closer to the top of the call stack */
static int get_loading_module(lua_State *L) {
  lua_Debug frame;
  for (int level = 0; lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "S", &frame);
    if (bind_is_script_frame(&frame))
      return 0;
    if (strcmp(frame.what, "main") == 0) {
      lua_pushstring(L, frame.source);
      return 1;
    }
  }
  return 0;
}

void bind_open_serialize(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"view_storage", view_storage},
      {"copy_elements", copy_elements},
      {"string_to_tensor", string_to_tensor},
      {"tensor_to_string", tensor_to_string},
      {"get_loading_module", get_loading_module},
      {},
  };
  luaL_setfuncs(L, functions, 0);
}
