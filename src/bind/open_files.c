/* Input files, and the tensors in them. Every error message starts with the file's path. */
#include <string.h>

#include "bind/files.h"
#include "format/checkpoint_crc.h"
#include "format/gzip.h"
#include "format/idx.h"
#include "format/npy.h"
#include "os/path.h"

#define FILE_TYPE "shears.File"

const char *bind_check_text(lua_State *L, int index, const char *error_prefix) {
  if (lua_type(L, index) != LUA_TSTRING)
    bind_fail_expected(L, index, error_prefix, "a string");
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  if (strlen(text) != length)
    bind_fail(L, "%s: expected text, got a string with a zero byte", error_prefix);
  return text;
}

const char *bind_check_path(lua_State *L, int index, bool is_write) {
  const char *path = bind_check_text(L, index, "path");
  const binding *state = bind_get_state(L);
  if (state->check_path)
    bind_check(L, state->check_path(state->engine, path, is_write), path);
  return path;
}

input_file *bind_check_input(lua_State *L) {
  return luaL_checkudata(L, 1, FILE_TYPE);
}

input_file *bind_new_input(lua_State *L, int path_index) {
  path_index = lua_absindex(L, path_index);
  const char *path = bind_check_text(L, path_index, "path");
  input_file *in = bind_new_userdata(L, FILE_TYPE, sizeof *in, 2);
  lua_pushvalue(L, path_index);
  lua_setiuservalue(L, -2, 1);
  in->path = path;
  in->limit = &in->root_limit;
  return in;
}

void bind_replace_content(lua_State *L, input_file *in, file_reader content) {
  zip_close(bind_get_context(L), &in->zip);
  file_close(bind_get_context(L), &in->file);
  in->file = content;
}

static int close_input(lua_State *L) {
  input_file *in = bind_check_input(L);
  bind_replace_content(L, in, (file_reader){});
  safetensors_release(bind_get_context(L), &in->header);
  return 0;
}

/* core.open_file(path) -> a file, for a <close> variable. The job's `check_input(path)`, if set, may raise.
 */
static int open_file(lua_State *L) {
  bind_check_path(L, 1, false);
  bind_push_job(L);
  lua_getfield(L, -1, "locals");
  if (lua_getfield(L, -1, "check_input") != LUA_TNIL) {
    lua_pushvalue(L, 1);
    lua_call(L, 1, 0);
  }
  input_file *in = bind_new_input(L, 1);
  bind_check(L, file_open(bind_get_context(L), in->path, &in->file), in->path);
  in->root_limit = decompression_limit_create(in->file.size);
  return 1;
}

/* core.open_bytes(string, name for messages) -> a file with that content */
static int open_bytes(lua_State *L) {
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  input_file *in = bind_new_input(L, 2);
  bind_check(L, file_allocate(bind_get_context(L), size, &in->file), in->path);
  memcpy(in->file.memory, bytes, size);
  in->root_limit = decompression_limit_create(size);
  return 1;
}

/* core.get_file_size(file) -> bytes */
static int get_file_size(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)bind_check_input(L)->file.size);
  return 1;
}

/* core.consume_decompression_limit(file, bytes) counts derived data against the file's limit. */
static int consume_decompression_limit(lua_State *L) {
  input_file *in = bind_check_input(L);
  lua_Number bytes = luaL_checknumber(L, 2);
  uint64_t size = bytes >= 0 && bytes < 0x1p63 ? (uint64_t)bytes : UINT64_MAX;
  bind_check(L, decompression_limit_consume(bind_get_context(L), in->limit, size), in->path);
  return 0;
}

/* core.read_bytes(file, offset = 0, size = the rest) -> a string, shorter if the file ends first */
static int read_bytes(lua_State *L) {
  input_file *in = bind_check_input(L);
  uint64_t offset = (uint64_t)luaL_optinteger(L, 2, 0);
  uint64_t size = (uint64_t)luaL_optinteger(L, 3, LUA_MAXINTEGER);
  if (offset > in->file.size)
    offset = in->file.size;
  if (size > in->file.size - offset)
    size = in->file.size - offset;
  luaL_Buffer buffer;
  char *bytes = luaL_buffinitsize(L, &buffer, (size_t)size);
  bind_check(L, file_read(bind_get_context(L), &in->file, offset, bytes, (size_t)size), in->path);
  luaL_pushresultsize(&buffer, (size_t)size);
  return 1;
}

/* core.gunzip(file) replaces the file's content with its decompressed bytes. */
static int gunzip(lua_State *L) {
  input_file *in = bind_check_input(L);
  file_reader content;
  BIND_RETRY(L, gzip_open(bind_get_context(L), &in->file, in->limit, &content), in->path);
  bind_replace_content(L, in, content);
  return 0;
}

static void push_array(lua_State *L, input_file *in, const stored_array *array) {
  tensor *t = bind_new_tensor(L, array->dtype, array->shape);
  t->storage->is_widened = array_is_widened(array);
  bind_check(L, array_read(bind_get_context(L), &in->file, array, tensor_data(t)), in->path);
}

/* core.read_array(file, offset, element type, shape, big_endian, column_major) -> a tensor */
static int read_array(lua_State *L) {
  input_file *in = bind_check_input(L);
  const element_type *type = element_type_find(named_element_types, luaL_checkstring(L, 3));
  if (!type)
    bind_fail_expected(L, 3, in->path, "floats, integers or bools");
  stored_array array = array_describe(type, bind_check_integers(L, 4, in->path));
  array.offset = (uint64_t)luaL_checkinteger(L, 2);
  array.big_endian = lua_toboolean(L, 5);
  array.column_major = lua_toboolean(L, 6);
  bind_check(L, array_check(bind_get_context(L), &in->file, &array), in->path);
  push_array(L, in, &array);
  return 1;
}

static int read_single_array(lua_State *L,
                             shears_status (*read_header)(context *, file_reader *, stored_array *)) {
  input_file *in = bind_check_input(L);
  stored_array array;
  bind_check(L, read_header(bind_get_context(L), &in->file, &array), in->path);
  push_array(L, in, &array);
  return 1;
}

/* core.read_idx(file) -> a tensor */
static int read_idx(lua_State *L) {
  return read_single_array(L, idx_read_header);
}

/* core.read_npy(file) -> a tensor */
static int read_npy(lua_State *L) {
  return read_single_array(L, npy_read_header);
}

/* core.read_safetensors(file) -> a table from name to tensor, and one from key to string */
static int read_safetensors(lua_State *L) {
  input_file *in = bind_check_input(L);
  safetensors_header *header = &in->header;
  shears_status status;
  do {
    safetensors_release(bind_get_context(L), header);
    status = safetensors_read_header(bind_get_context(L), &in->file, header);
  } while (bind_should_retry(L, status));
  bind_check(L, status, in->path);
  lua_newtable(L);
  for (size_t i = 0; i < header->entry_count; i++) {
    push_array(L, in, &header->entries[i].array);
    lua_setfield(L, -2, header->entries[i].name);
  }
  lua_newtable(L);
  for (size_t i = 0; i < header->metadata_count; i++)
    bind_set_text(L, header->metadata[i].key, header->metadata[i].value);
  safetensors_release(bind_get_context(L), header);
  return 2;
}

/* core.verify_checkpoint_crc(file) raises unless the checksum in its metadata matches. */
static int verify_checkpoint_crc(lua_State *L) {
  input_file *in = bind_check_input(L);
  bind_check(L, checkpoint_crc_verify(bind_get_context(L), &in->file), in->path);
  return 0;
}

/* core.is_same_file(path, path) */
static int is_same_file(lua_State *L) {
  lua_pushboolean(L, path_is_same_file(bind_check_path(L, 1, false), bind_check_path(L, 2, false)));
  return 1;
}

void bind_open_files(lua_State *L) {
  bind_define_closable(L, FILE_TYPE, close_input, nullptr);
  static const luaL_Reg functions[] = {
      {"open_file", open_file},
      {"open_bytes", open_bytes},
      {"get_file_size", get_file_size},
      {"consume_decompression_limit", consume_decompression_limit},
      {"gunzip", gunzip},
      {"read_array", read_array},
      {"read_bytes", read_bytes},
      {"read_idx", read_idx},
      {"read_npy", read_npy},
      {"read_safetensors", read_safetensors},
      {"verify_checkpoint_crc", verify_checkpoint_crc},
      {"is_same_file", is_same_file},
      {},
  };
  luaL_setfuncs(L, functions, 0);
}
