/* Zip archives, and the strided views that PyTorch's archives define over their members. */
#include <inttypes.h>

#include "bind/files.h"

/* core.list_members(file) -> their names, in the archive's order */
static int list_members(lua_State *L) {
  input_file *in = bind_check_input(L);
  zip_close(bind_get_context(L), &in->zip);
  bind_check(L, zip_open(bind_get_context(L), &in->file, &in->zip), in->path);
  lua_newtable(L);
  for (size_t i = 0; i < in->zip.count; i++) {
    lua_pushstring(L, in->zip.members[i].name);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

/* core.open_member(file, position in that list, name for messages) -> a file, for a <close> variable */
static int open_member(lua_State *L) {
  input_file *archive = bind_check_input(L);
  lua_Integer position = luaL_checkinteger(L, 2);
  input_file *member = bind_new_input(L, 3);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 2);
  member->limit = archive->limit;
  shears_status status;
  do {
    luaL_argcheck(L, position >= 1 && (size_t)position <= archive->zip.count, 2, "no such member");
    status =
        zip_extract(bind_get_context(L), &archive->zip, (size_t)position - 1, member->limit, &member->file);
  } while (bind_should_retry(L, status));
  bind_check(L, status, member->path);
  return 1;
}

/* A member to write: `bytes`, followed by the elements of `values` if that is not null. */
typedef struct output_member {
  const char *name;
  zip_part bytes;
  const tensor *values;
} output_member;

typedef struct output_archive {
  output_member *members;
  size_t count;
  bool compress;
} output_archive;

static shears_status write_member(context *ctx, zip_writer *zip, const output_member *member) {
  if (!member->values)
    return zip_add(ctx, zip, member->name, member->bytes, (zip_part){});
  tensor *dense = tensor_to_dense(ctx, member->values, member->values->dtype);
  if (!dense)
    return ctx->error.status;
  zip_part values = {tensor_data(dense), (size_t)tensor_count(dense) * dtype_get_size(dense->dtype)};
  shears_status status = zip_add(ctx, zip, member->name, member->bytes, values);
  tensor_release(ctx, dense);
  return status;
}

static shears_status write_archive(context *ctx, file_writer *file, void *content) {
  const output_archive *archive = content;
  zip_writer zip;
  TRY(zip_create(ctx, file, archive->count, archive->compress, &zip));
  shears_status status = SHEARS_OK;
  for (size_t i = 0; status == SHEARS_OK && i < archive->count; i++)
    status = write_member(ctx, &zip, &archive->members[i]);
  return zip_finish(ctx, &zip, status);
}

/* core.write_zip(path, array of {name, bytes, tensor or nil}, compress). The array must be private to the
 * caller, since only it keeps the members alive. */
static int write_zip(lua_State *L) {
  const char *path = bind_check_text(L, 1, "path");
  luaL_checktype(L, 2, LUA_TTABLE);
  output_archive archive = {.count = lua_rawlen(L, 2), .compress = lua_toboolean(L, 3)};
  archive.members = lua_newuserdatauv(L, archive.count * sizeof *archive.members, 0);
  for (size_t i = 0; i < archive.count; i++, lua_pop(L, 4)) {
    output_member *member = &archive.members[i];
    luaL_argexpected(L, lua_rawgeti(L, 2, (lua_Integer)i + 1) == LUA_TTABLE, 2, "array of members");
    lua_rawgeti(L, -1, 1);
    member->name = bind_check_text(L, -1, path);
    luaL_argexpected(L, lua_rawgeti(L, -2, 2) == LUA_TSTRING, 2, "array of members");
    member->bytes.bytes = lua_tolstring(L, -1, &member->bytes.size);
    bool has_values = lua_rawgeti(L, -3, 3) != LUA_TNIL;
    member->values = has_values ? bind_check_tensor(L, lua_gettop(L), path) : nullptr;
  }
  return bind_write_atomically(L, write_archive, &archive);
}

static shears_status check_view(context *ctx, int64_t capacity, int64_t offset, shape s, shape strides) {
  TRY(shape_check(ctx, s));
  bool is_valid_empty = shape_count_elements(s) == 0 && strides.rank == s.rank && offset >= 0;
  if (!is_valid_empty && !bind_is_view_in_bounds(s, strides, offset, capacity))
    return FAIL(ctx, SHEARS_ERROR_FORMAT,
                "a tensor of shape %s, with strides %s and offset %" PRId64
                ", does not fit its storage of %" PRId64 " elements",
                shape_format(s).text, shape_format(strides).text, offset, capacity);
  return SHEARS_OK;
}

/* core.view_strided(dense tensor, offset, shape, strides, error_prefix) -> a view of it, without history */
static int view_strided(lua_State *L) {
  const char *error_prefix = luaL_checkstring(L, 5);
  int64_t offset = bind_check_integer(L, 2, error_prefix);
  shape s = bind_check_integers(L, 3, error_prefix), strides = bind_check_integers(L, 4, error_prefix);
  tensor **handle = bind_reserve_tensor(L);
  const tensor *source = bind_check_tensor(L, 1, error_prefix);
  luaL_argexpected(L, tensor_is_dense(source), 1, "dense tensor");
  context *ctx = bind_get_context(L);
  bind_check(L, check_view(ctx, tensor_count(source), offset, s, strides), error_prefix);
  tensor *view = *handle = tensor_alias(ctx, source);
  if (!view)
    bind_fail(L, "%s: %s", error_prefix, ctx->error.message);
  /* Strides and offsets that address no element are unchecked, so they are not copied. */
  tensor_set_dense_shape(view, s);
  if (shape_count_elements(s) != 0) {
    view->offset += offset;
    for (int axis = 0; axis < s.rank; axis++)
      if (s.sizes[axis] > 1)
        view->strides[axis] = strides.sizes[axis];
  }
  bind_register_tensor(L, -1);
  return 1;
}

void bind_open_archives(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"list_members", list_members},
      {"open_member", open_member},
      {"view_strided", view_strided},
      {"write_zip", write_zip},
      {},
  };
  luaL_setfuncs(L, functions, 0);
}
