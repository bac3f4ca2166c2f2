/* Atomic file writers. Every error message starts with the file's path. */
#include "bind/files.h"
#include "format/checkpoint_crc.h"
#include "format/npy.h"
#include "os/path.h"

/* core.probe_path(path) -> whether the file exists. Raises if `path` is not writable. */
static int probe_path(lua_State *L) {
  const char *path = bind_check_path(L, 1, true);
  file_writer file;
  bind_check(L, file_create(bind_get_context(L), path, &file), path);
  (void)file_finish(bind_get_context(L), &file, SHEARS_ERROR_FILE);
  lua_pushboolean(L, path_get_type(path) != PATH_MISSING);
  return 1;
}

int bind_write_atomically(lua_State *L, write_function write, void *content) {
  const char *path = bind_check_path(L, 1, true);
  context *ctx = bind_get_context(L);
  shears_status status;
  do {
    file_writer file;
    status = file_create(ctx, path, &file);
    if (status == SHEARS_OK)
      status = file_finish(ctx, &file, write(ctx, &file, content));
  } while (bind_should_retry(L, status));
  bind_check(L, status, path);
  return 0;
}

static shears_status emit_values(context *ctx, file_writer *file, const tensor *t) {
  tensor *dense = tensor_to_dense(ctx, t, t->dtype);
  if (!dense)
    return ctx->error.status;
  shears_status status =
      file_write(ctx, file, tensor_data(dense), (size_t)tensor_count(t) * dtype_get_size(t->dtype));
  tensor_release(ctx, dense);
  return status;
}

typedef struct byte_string {
  const char *bytes;
  size_t size;
} byte_string;

static shears_status emit_bytes(context *ctx, file_writer *file, void *content) {
  const byte_string *string = content;
  return file_write(ctx, file, string->bytes, string->size);
}

/* core.write_bytes(path, string) */
static int write_bytes(lua_State *L) {
  byte_string string;
  string.bytes = luaL_checklstring(L, 2, &string.size);
  return bind_write_atomically(L, emit_bytes, &string);
}

/* A byte string, or the elements of a tensor. */
typedef struct file_part {
  byte_string string;
  const tensor *values;
} file_part;

/* `content` is an array of parts that ends with an all-null one. */
static shears_status emit_parts(context *ctx, file_writer *file, void *content) {
  for (file_part *part = content; part->string.bytes || part->values; part++)
    TRY(part->values ? emit_values(ctx, file, part->values) : emit_bytes(ctx, file, &part->string));
  return SHEARS_OK;
}

/* core.write_parts(path, array of strings and tensors). The array must be private to the caller, since only
 * it keeps the parts alive. */
static int write_parts(lua_State *L) {
  luaL_checktype(L, 2, LUA_TTABLE);
  size_t count = lua_rawlen(L, 2);
  file_part *parts = lua_newuserdatauv(L, (count + 1) * sizeof *parts, 0);
  parts[count] = (file_part){};
  for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
    parts[i] = (file_part){};
    if (lua_rawgeti(L, 2, (lua_Integer)i + 1) == LUA_TSTRING)
      parts[i].string.bytes = lua_tolstring(L, -1, &parts[i].string.size);
    else
      parts[i].values = bind_check_tensor(L, lua_gettop(L), "parts");
  }
  return bind_write_atomically(L, emit_parts, parts);
}

static shears_status emit_npy(context *ctx, file_writer *file, void *content) {
  const tensor *t = content;
  npy_header header;
  TRY(npy_format_header(ctx, t->dtype, t->shape, &header));
  TRY(file_write(ctx, file, header.bytes, header.size));
  return emit_values(ctx, file, t);
}

/* core.write_npy(path, tensor) */
static int write_npy(lua_State *L) {
  return bind_write_atomically(L, emit_npy, bind_check_tensor(L, 2, bind_check_text(L, 1, "path")));
}

/* core.format_npy_header(tensor, error_prefix) -> the bytes that precede its values */
static int format_npy_header(lua_State *L) {
  const char *error_prefix = luaL_checkstring(L, 2);
  const tensor *t = bind_check_tensor(L, 1, error_prefix);
  npy_header header;
  bind_check(L, npy_format_header(bind_get_context(L), t->dtype, t->shape, &header), error_prefix);
  lua_pushlstring(L, header.bytes, header.size);
  return 1;
}

static shears_status emit_safetensors(context *ctx, file_writer *file, void *content) {
  safetensors_header *header = content;
  TRY(safetensors_write_header(ctx, file, header));
  for (size_t i = 0; i < header->entry_count; i++)
    TRY(emit_values(ctx, file, header->entries[i].source));
  return SHEARS_OK;
}

static shears_status emit_checkpoint(context *ctx, file_writer *file, void *content) {
  TRY(emit_safetensors(ctx, file, content));
  return checkpoint_crc_write(ctx, file);
}

/* Pushes a private copy of the table at `index`, which no finalizer can modify, and a buffer of one item per
 * key. */
static void *push_snapshot(lua_State *L, int index, size_t item_size) {
  luaL_checktype(L, index, LUA_TTABLE);
  size_t count = 0;
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, index); count++) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, -4);
  }
  return lua_newuserdatauv(L, count * item_size, 0);
}

/* core.write_safetensors(path, tensors by name, metadata, has_crc). With `has_crc`, the metadata must include
 * a blank checksum. */
static int write_safetensors(lua_State *L) {
  write_function emit = lua_toboolean(L, 4) ? emit_checkpoint : emit_safetensors;
  const char *path = bind_check_text(L, 1, "path");
  safetensors_header header = {};

  header.entries = push_snapshot(L, 2, sizeof *header.entries);
  int tensors_index = lua_absindex(L, -2);
  const char *error_prefix = lua_pushfstring(L, "%s: a tensor's name", path);
  for (lua_pushnil(L); lua_next(L, tensors_index); lua_pop(L, 2)) {
    const char *name = bind_check_text(L, -2, error_prefix);
    int value_index = lua_gettop(L);
    const tensor *t = bind_check_tensor(L, value_index, lua_pushfstring(L, "%s: %s", path, name));
    header.entries[header.entry_count++] =
        (safetensors_entry){name, {.shape = t->shape, .dtype = t->dtype}, t};
  }

  header.metadata = push_snapshot(L, 3, sizeof *header.metadata);
  int metadata_index = lua_absindex(L, -2);
  error_prefix = lua_pushfstring(L, "%s: metadata", path);
  for (lua_pushnil(L); lua_next(L, metadata_index); lua_pop(L, 1))
    header.metadata[header.metadata_count++] =
        (safetensors_pair){bind_check_text(L, -2, error_prefix), bind_check_text(L, -1, error_prefix)};

  return bind_write_atomically(L, emit, &header);
}

void bind_open_file_writers(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"format_npy_header", format_npy_header},
      {"probe_path", probe_path},
      {"write_bytes", write_bytes},
      {"write_npy", write_npy},
      {"write_parts", write_parts},
      {"write_safetensors", write_safetensors},
      {},
  };
  luaL_setfuncs(L, functions, 0);
}
