/* The C steps of shears.compile: copying constants, and serializing a plan. Numbers are only checked against
 * the range of their fields, since opening the plan validates them. */
#include <string.h>

#include "bind/bind.h"
#include "kernel/elementwise.h"
#include "kernel/pool.h"
#include "plan/plan_writer.h"

#define WRITER_TYPE "shears.plan_writer"

static const char *const error_prefix = "compile";

typedef struct writer_handle {
  plan_writer writer;
  uint8_t *bytes;
} writer_handle;

/* core.copy_storage(tensor) -> a float32 copy of its whole storage */
static int copy_storage(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 1, error_prefix);
  int64_t count = (int64_t)(t->storage->size / dtype_get_size(t->dtype));
  tensor *copy = bind_new_tensor(L, SHEARS_FLOAT32, SHAPE(count));
  convert_elements(tensor_data(copy), SHEARS_FLOAT32, 1, t->storage->data, t->dtype, 1, count);
  return 1;
}

static const tensor *check_floats(lua_State *L, int index) {
  const tensor *t = bind_check_tensor(L, index, error_prefix);
  if (t->dtype != SHEARS_FLOAT32 || !tensor_is_dense(t))
    bind_fail_expected(L, index, error_prefix, "a dense float32 tensor");
  return t;
}

/* core.copy_strided(dense tensor, offset, sizes, strides) -> a dense copy of that view */
static int copy_strided(lua_State *L) {
  tensor source = *check_floats(L, 1);
  int64_t capacity = tensor_count(&source), offset = bind_check_integer(L, 2, error_prefix);
  source.shape = bind_check_integers(L, 3, error_prefix);
  shape strides = bind_check_integers(L, 4, error_prefix);
  if (!bind_is_view_in_bounds(source.shape, strides, offset, capacity))
    bind_fail(L, "%s: a view is outside the bounds of its constant", error_prefix);
  source.offset += offset;
  memcpy(source.strides, strides.sizes, sizeof source.strides);
  tensor_copy(bind_new_tensor(L, SHEARS_FLOAT32, source.shape), &source);
  return 1;
}

static const tensor *check_matrix(lua_State *L, int index) {
  const tensor *weights = check_floats(L, index);
  if (weights->shape.rank != 2)
    bind_fail_expected(L, index, error_prefix, "a matrix");
  return weights;
}

typedef struct opcode_entry {
  const char *name;
  int depth;
  const char *operands, *integers, *reals, *kinds;
} opcode_entry;

#define AS_OPCODE_ENTRY(enumerator, name, ...) {#name, __VA_ARGS__},

/* core.list_opcodes() -> the entries of OPCODES, as {name, code, depth, operands, integers, reals, kinds} */
static int list_opcodes(lua_State *L) {
  static const opcode_entry entries[OPCODE_COUNT] = {OPCODES(AS_OPCODE_ENTRY)};
  lua_createtable(L, OPCODE_COUNT, 0);
  for (opcode code = 0; code < OPCODE_COUNT; code++) {
    lua_newtable(L);
    bind_set_text(L, "name", entries[code].name);
    bind_set_integer(L, "code", code);
    bind_set_integer(L, "depth", entries[code].depth);
    bind_set_text(L, "operands", entries[code].operands);
    bind_set_text(L, "integers", entries[code].integers);
    bind_set_text(L, "reals", entries[code].reals);
    bind_set_text(L, "kinds", entries[code].kinds);
    lua_rawseti(L, -2, (lua_Integer)code + 1);
  }
  return 1;
}

static writer_handle *check_writer(lua_State *L) {
  return luaL_checkudata(L, 1, WRITER_TYPE);
}

static int close_writer(lua_State *L) {
  writer_handle *handle = check_writer(L);
  plan_writer_release(&handle->writer);
  memory_release(handle->writer.ctx, handle->bytes);
  handle->bytes = nullptr;
  return 0;
}

/* core.new_plan_writer() -> writer */
static int new_writer(lua_State *L) {
  context *ctx = bind_get_context(L);
  writer_handle *handle = bind_new_userdata(L, WRITER_TYPE, sizeof *handle, 0);
  handle->writer.ctx = ctx;
  return 1;
}

static uint32_t check_range(lua_State *L, int64_t value, int64_t max_value) {
  if (value < 0 || value > max_value)
    bind_fail(L, "%s: a plan cannot hold the size %lld; the limit is %lld", error_prefix, (long long)value,
              (long long)max_value);
  return (uint32_t)value;
}

static uint32_t check_size(lua_State *L, int index, int64_t max_value) {
  return check_range(L, bind_check_integer(L, index, error_prefix), max_value);
}

/* core.write_port(writer, role, name, dtype, shape, batch_dim or 0, offset) */
static int write_port(lua_State *L) {
  static const char *const roles[] = {"input", "output", "state", nullptr};
  plan_writer *writer = &check_writer(L)->writer;
  port_role role = (port_role)luaL_checkoption(L, 2, nullptr, roles);
  const char *name = luaL_checkstring(L, 3);
  shears_dtype dtype = bind_check_dtype(L, 4, error_prefix);
  shape sizes = bind_check_integers(L, 5, error_prefix);
  int batch_axis = (int)check_size(L, 6, MAX_RANK) - 1;
  plan_writer_add_port(writer, role, name, dtype, sizes, batch_axis, check_size(L, 7, PLAN_MAX_FLOATS));
  return 0;
}

/* core.write_constants(writer, tensor) -> offset */
static int write_constants(lua_State *L) {
  plan_writer *writer = &check_writer(L)->writer;
  const tensor *values = check_floats(L, 2);
  size_t count = check_range(L, tensor_count(values), PLAN_MAX_FLOATS);
  lua_pushinteger(L, (lua_Integer)plan_writer_add_constants(writer, tensor_data(values), count));
  return 1;
}

/* core.write_matrix(writer, name, tensor, scales?) -> index */
static int write_matrix(lua_State *L) {
  plan_writer *writer = &check_writer(L)->writer;
  const char *name = luaL_checkstring(L, 2);
  const tensor *weights = check_matrix(L, 3);
  uint32_t row_count = check_range(L, weights->shape.sizes[0], PLAN_MAX_FLOATS);
  uint32_t column_count = check_range(L, weights->shape.sizes[1], PLAN_MAX_FLOATS);
  const tensor *scales = lua_isnoneornil(L, 4) ? nullptr : check_floats(L, 4);
  if (scales && tensor_count(scales) != row_count)
    bind_fail_expected(L, 4, error_prefix, "a scale for each row");
  size_t index = plan_writer_add_matrix(writer, name, tensor_data(weights),
                                        scales ? tensor_data(scales) : nullptr, row_count, column_count);
  lua_pushinteger(L, (lua_Integer)index);
  return 1;
}

/* Returns the length of the array at `index`, which must not exceed `max_value`. */
static int check_array_length(lua_State *L, int index, int max_value) {
  luaL_checktype(L, index, LUA_TTABLE);
  return (int)check_range(L, (int64_t)lua_rawlen(L, index), max_value);
}

/* Pops {space, offset in bytes, sizes, strides}. For bytes, these follow: scale, zero point, highest level,
 * divides. */
static operand pop_operand(lua_State *L) {
  int table_index = lua_gettop(L);
  luaL_checktype(L, table_index, LUA_TTABLE);
  for (int field = 1; field <= 8; field++)
    lua_rawgeti(L, table_index, field);
  shape sizes = bind_check_integers(L, table_index + 3, error_prefix);
  shape strides = bind_check_integers(L, table_index + 4, error_prefix);
  operand result = {.space = (operand_space)check_size(L, table_index + 1, SPACE_COUNT - 1),
                    .dtype = SHEARS_FLOAT32,
                    .offset = check_size(L, table_index + 2, UINT32_MAX),
                    .rank = sizes.rank};
  if (!lua_isnil(L, table_index + 5)) {
    result.dtype = SHEARS_UINT8;
    result.quant = (quant_params){.scale = (float)bind_check_number(L, table_index + 5, error_prefix),
                                  .zero_point = (int32_t)check_size(L, table_index + 6, UINT8_MAX),
                                  .max = (int32_t)check_size(L, table_index + 7, UINT8_MAX),
                                  .divides = lua_toboolean(L, table_index + 8)};
  }
  for (int axis = 0; axis < sizes.rank && axis < strides.rank; axis++) {
    result.sizes[axis] = check_range(L, sizes.sizes[axis], PLAN_MAX_FLOATS);
    result.strides[axis] = check_range(L, strides.sizes[axis], PLAN_MAX_FLOATS);
  }
  lua_settop(L, table_index - 1);
  return result;
}

/* core.write_instruction(writer, opcode, operands, integers, reals) */
static int write_instruction(lua_State *L) {
  plan_writer *writer = &check_writer(L)->writer;
  instruction step = {.opcode = (opcode)check_size(L, 2, OPCODE_COUNT - 1),
                      .operand_count = check_array_length(L, 3, MAX_OPERANDS),
                      .integer_count = check_array_length(L, 4, MAX_INTEGERS),
                      .real_count = check_array_length(L, 5, MAX_REALS)};
  for (int i = 0; i < step.operand_count; i++) {
    lua_rawgeti(L, 3, i + 1);
    step.operands[i] = pop_operand(L);
  }
  for (int i = 0; i < step.integer_count; i++) {
    lua_rawgeti(L, 4, i + 1);
    step.integers[i] = check_size(L, lua_gettop(L), UINT32_MAX);
    lua_pop(L, 1);
  }
  for (int i = 0; i < step.real_count; i++) {
    lua_rawgeti(L, 5, i + 1);
    step.reals[i] = (float)bind_check_number(L, lua_gettop(L), error_prefix);
    lua_pop(L, 1);
  }
  plan_writer_add_instruction(writer, &step);
  return 0;
}

/* core.finish_plan(writer, max_batch, frame_size) -> bytes */
static int finish_plan(lua_State *L) {
  writer_handle *handle = check_writer(L);
  uint32_t max_batch = check_size(L, 2, PLAN_MAX_BATCH);
  uint32_t frame_size = check_size(L, 3, PLAN_MAX_FLOATS);
  memory_release(handle->writer.ctx, handle->bytes);
  handle->bytes = nullptr;
  size_t size = 0;
  bind_check(L, plan_writer_finish(&handle->writer, max_batch, frame_size, &handle->bytes, &size),
             error_prefix);
  lua_pushlstring(L, (const char *)handle->bytes, size);
  return 1;
}

void bind_open_compile(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"copy_storage", copy_storage}, {"copy_strided", copy_strided},
      {"list_opcodes", list_opcodes}, {"new_plan_writer", new_writer},
      {"write_port", write_port},     {"write_constants", write_constants},
      {"write_matrix", write_matrix}, {"write_instruction", write_instruction},
      {"finish_plan", finish_plan},   {},
  };
  bind_define_closable(L, WRITER_TYPE, close_writer, nullptr);
  luaL_setfuncs(L, functions, 0);
}
