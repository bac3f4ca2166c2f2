/* Shared declarations of the file format bindings. */
#pragma once

#include "bind/bind.h"
#include "format/safetensors.h"
#include "format/zip.h"

/* A file open for reading. Its user values are its path and, for a member, its archive. */
typedef struct input_file {
  file_reader file;
  const char *path;
  decompression_limit *limit; /* points to `root_limit` of the outermost file */
  decompression_limit root_limit;

  /* Owned by the userdata, so that an error during a read leaks nothing. */
  safetensors_header header;
  zip_reader zip;
} input_file;

/* Checks the first argument. */
input_file *bind_check_input(lua_State *L);

/* Pushes an empty input_file, named by the string at `path_index`. */
input_file *bind_new_input(lua_State *L, int path_index);

/* Replaces the bytes of `in` with `content`, and takes ownership of it. */
void bind_replace_content(lua_State *L, input_file *in, file_reader content);

/* Checks for a string without zero bytes. */
const char *bind_check_text(lua_State *L, int index, const char *error_prefix);

/* Returns the path at `index`, or raises if the sandbox denies it. Use it for every path from Lua. */
const char *bind_check_path(lua_State *L, int index, bool is_write);

/* Must not call Lua, because a longjmp would skip the removal of the temporary file. */
typedef shears_status (*write_function)(context *ctx, file_writer *file, void *content);

/* Replaces the file whose path is the first argument, or raises. Returns 0. */
int bind_write_atomically(lua_State *L, write_function write, void *content);
