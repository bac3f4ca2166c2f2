/* The Lua library and the bundled recipes, compiled in as source text. */
#pragma once

#include <stddef.h>

typedef struct embedded_file {
  const char *name; /* as for `require` or `shears run`: "shears.nn", "quickstart" */
  const char *text;
  size_t size;
  const char *path; /* below lua/ or recipes/: "shears/nn/init.lua", "quickstart.lua" */
} embedded_file;

/* Each ends with a nullptr name. */
extern const embedded_file embedded_modules[];
extern const embedded_file embedded_recipes[];
