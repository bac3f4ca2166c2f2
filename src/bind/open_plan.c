/* Plan handles for shears.plan. Each has one session, which stores the state of calls from Lua. It is created
 * on first use, since a small file may require a large session. */
#include <string.h>

#include "bind/bind.h"
#include "kernel/denormals.h"
#include "os/clock.h"
#include "os/thread_pool.h"
#include "runtime/instructions.h"
#include "runtime/layers.h"

#define PLAN_TYPE "shears.plan_handle"

typedef struct plan_handle {
  shears_plan *plan;
  void *memory;
  shears_session *session; /* or nullptr */
  thread_pool *pool;       /* or nullptr */
} plan_handle;

/* A plan's memory counts against the limit of the context that opened it. */
static void *allocate_for_plan(void *ctx, size_t size) {
  return memory_allocate(ctx, size, 1);
}

static void release_for_plan(void *ctx, void *block, [[maybe_unused]] size_t size) {
  memory_release(ctx, block);
}

static void close_handle(context *ctx, plan_handle *handle) {
  thread_pool_close(ctx, handle->pool);
  memory_release(ctx, handle->memory);
  shears_plan_close(handle->plan);
  *handle = (plan_handle){};
}

static int finalize_plan(lua_State *L) {
  close_handle(bind_get_context(L), luaL_checkudata(L, 1, PLAN_TYPE));
  return 0;
}

static plan_handle *check_plan(lua_State *L) {
  plan_handle *handle = luaL_testudata(L, 1, PLAN_TYPE);
  if (!handle || !handle->plan)
    bind_fail_expected(L, 1, "plan", "an open plan");
  return handle;
}

static shears_session *start_session(lua_State *L, const plan_handle *handle, void *memory) {
  shears_session *session = nullptr;
  (void)shears_session_init(handle->plan, memory, shears_session_size(handle->plan), &session);
  shears_session_set_runner(session, handle->pool ? thread_pool_run : nullptr, handle->pool);
  if (session)
    session->poll_context = bind_get_context(L);
  return session;
}

static shears_session *get_session(lua_State *L, plan_handle *handle) {
  while (!handle->memory) {
    handle->memory = memory_allocate(bind_get_context(L), shears_session_size(handle->plan), 1);
    if (handle->memory)
      handle->session = start_session(L, handle, handle->memory);
    else if (!bind_should_retry(L, SHEARS_ERROR_MEMORY))
      bind_check(L, SHEARS_ERROR_MEMORY, "plan");
  }
  return handle->session;
}

static shears_status open_handle(context *ctx, const char *bytes, size_t size, size_t thread_count,
                                 plan_handle *handle) {
  shears_plan_options options = shears_plan_default_options();
  options.allocator = (shears_allocator){allocate_for_plan, release_for_plan, ctx};
  options.portable = ctx->isa == ISA_PORTABLE;
  options.threads = thread_count;
  shears_error error;
  if (shears_plan_from_memory(bytes, size, &options, &handle->plan, &error) != SHEARS_OK) {
    /* For a memory error, keep the context's message, which names its limit. */
    if (error.status != SHEARS_ERROR_MEMORY)
      ctx->error = error;
    return error.status;
  }
  shears_status status = SHEARS_OK;
  if (thread_count > 1)
    status = ctx->sandboxed ? FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "threads: the sandbox starts no threads")
                            : thread_pool_open(ctx, thread_count, &handle->pool);
  if (status != SHEARS_OK)
    close_handle(ctx, handle);
  return status;
}

/* core.open_plan(bytes, error_prefix?, threads?) -> handle */
static int open_plan(lua_State *L) {
  size_t size = 0;
  const char *bytes = luaL_checklstring(L, 1, &size);
  const char *error_prefix = luaL_optstring(L, 2, nullptr);
  size_t thread_count = (size_t)luaL_optinteger(L, 3, 1);
  plan_handle *handle = bind_new_userdata(L, PLAN_TYPE, sizeof *handle, 0);
  BIND_RETRY(L, open_handle(bind_get_context(L), bytes, size, thread_count, handle), error_prefix);
  bind_pace_collector(L);
  return 1;
}

static shape get_port_shape(const shears_port *port, size_t batch) {
  shape result = {.rank = port->rank};
  memcpy(result.sizes, port->shape, sizeof result.sizes);
  if (port->batch_axis >= 0)
    result.sizes[port->batch_axis] = (int64_t)batch;
  return result;
}

static void set_ports(lua_State *L, const char *key, const port_list *list) {
  lua_newtable(L);
  for (size_t i = 0; i < list->count; i++) {
    const shears_port *port = &list->ports[i].description;
    lua_newtable(L);
    bind_set_text(L, "name", port->name);
    bind_set_text(L, "dtype", dtype_get_name(port->dtype));
    bind_push_shape(L, get_port_shape(port, 1));
    lua_setfield(L, -2, "shape");
    if (port->batch_axis >= 0)
      bind_set_integer(L, "batch_dim", (size_t)port->batch_axis + 1);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  lua_setfield(L, -2, key);
}

static void set_layer(lua_State *L, const plan_layer *layer) {
  char reason[MATRIX_REASON_SIZE];
  matrix_explain(&layer->packed, reason);
  lua_newtable(L);
  bind_set_text(L, "name", layer->matrix->name);
  bind_set_text(L, "dtype", layer->matrix->is_int8 ? "int8" : "float32");
  bind_set_text(L, "kernel", reason);
  bind_set_integer(L, "rows", layer->matrix->rows);
  bind_set_integer(L, "columns", layer->matrix->columns);
  bind_set_integer(L, "nonzeros", layer->packed.nonzeros);
  lua_setfield(L, -2, "matrix");
}

static void push_step(lua_State *L, const shears_plan *plan, const instruction *step) {
  lua_newtable(L);
  bind_set_text(L, "opcode", opcode_get_name(step->opcode));
  lua_newtable(L);
  for (int i = 0; i < step->operand_count; i++) {
    shape sizes = {.rank = step->operands[i].rank};
    for (int axis = 0; axis < sizes.rank; axis++)
      sizes.sizes[axis] = step->operands[i].sizes[axis];
    bind_push_shape(L, sizes);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "shapes");
  lua_newtable(L);
  for (int i = 0; i < step->integer_count; i++) {
    lua_pushinteger(L, step->integers[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "integers");
  if (step->opcode == OPCODE_LINEAR || step->opcode == OPCODE_CONVOLUTION)
    set_layer(L, &plan->layers[step->layer]);
}

/* core.describe_plan(handle) -> {max_batch, session_size, instruction_set, inputs, outputs, states, steps} */
static int describe_plan(lua_State *L) {
  const shears_plan *plan = check_plan(L)->plan;
  lua_newtable(L);
  bind_set_integer(L, "max_batch", plan->max_batch);
  bind_set_integer(L, "session_size", shears_session_size(plan));
  bind_set_text(L, "instruction_set", isa_get_name(plan->ctx.isa));
  set_ports(L, "inputs", &plan->ports[PORT_INPUT]);
  set_ports(L, "outputs", &plan->ports[PORT_OUTPUT]);
  set_ports(L, "states", &plan->ports[PORT_STATE]);
  lua_newtable(L);
  for (size_t i = 0; i < plan->instruction_count; i++) {
    push_step(L, plan, &plan->instructions[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  lua_setfield(L, -2, "steps");
  return 1;
}

/* The buffer arrays of a run. They and their tensors are anchored on the Lua stack. */
typedef struct run_buffers {
  const void **inputs;
  void **outputs;
} run_buffers;

static run_buffers push_buffers(lua_State *L, const shears_plan *plan) {
  size_t input_count = shears_plan_input_count(plan), output_count = shears_plan_output_count(plan);
  size_t port_count = input_count + output_count;
  if (port_count > INT16_MAX || !lua_checkstack(L, (int)port_count + LUA_MINSTACK))
    bind_fail(L, "plan: %zu inputs and %zu outputs are too many for Lua", input_count, output_count);
  run_buffers buffers;
  buffers.inputs = (const void **)lua_newuserdatauv(L, input_count * sizeof(void *), 0);
  buffers.outputs = (void **)lua_newuserdatauv(L, output_count * sizeof(void *), 0);
  return buffers;
}

static void push_outputs(lua_State *L, const shears_plan *plan, size_t batch, void **outputs) {
  for (size_t i = 0; i < shears_plan_output_count(plan); i++) {
    const shears_port *port = shears_plan_output(plan, i);
    outputs[i] = tensor_data(bind_new_tensor(L, port->dtype, get_port_shape(port, batch)));
  }
}

static void run_session(lua_State *L, shears_session *session, run_buffers buffers, size_t batch) {
  shears_status status = shears_session_run(session, buffers.inputs, buffers.outputs, batch);
  if (status == SHEARS_ERROR_ARGUMENT)
    bind_fail(
        L,
        "plan: an input selects a branch that the plan was not compiled for (as another sample rate does), "
        "an index is outside the table that it selects from, an integer reaches 2^24, or float32 would lose "
        "the digits of a float64, as in the difference of two time stamps");
  bind_check(L, status, "plan");
}

static size_t check_batch(lua_State *L, const shears_plan *plan) {
  int64_t batch = bind_check_integer(L, 2, "plan");
  if (batch < 1 || batch > (int64_t)plan->max_batch)
    bind_fail(L, "plan: expected a batch of 1 to %zu (its max_batch), got %lld", plan->max_batch,
              (long long)batch);
  return (size_t)batch;
}

/* core.run_plan(handle, batch, inputs...) -> outputs... */
static int run_plan(lua_State *L) {
  plan_handle *handle = check_plan(L);
  size_t batch = check_batch(L, handle->plan);
  if ((size_t)lua_gettop(L) - 2 != shears_plan_input_count(handle->plan))
    bind_fail(L, "plan: expected %zu inputs, got %d", shears_plan_input_count(handle->plan),
              lua_gettop(L) - 2);

  run_buffers buffers = push_buffers(L, handle->plan);
  for (size_t i = 0; i < shears_plan_input_count(handle->plan); i++) {
    const shears_port *port = shears_plan_input(handle->plan, i);
    tensor *dense = bind_new_tensor(L, port->dtype, get_port_shape(port, batch));
    const tensor *argument = bind_check_tensor(L, 3 + (int)i, port->name);
    if (!shape_equal(argument->shape, dense->shape))
      bind_fail(L, "plan: %s: expected shape %s, got %s", port->name, shape_format(dense->shape).text,
                shape_format(argument->shape).text);
    tensor_copy(dense, argument);
    buffers.inputs[i] = tensor_data(dense);
  }
  push_outputs(L, handle->plan, batch, buffers.outputs);
  run_session(L, get_session(L, handle), buffers, batch);
  return (int)shears_plan_output_count(handle->plan);
}

/* A separate session with zero inputs, after one warm-up run. It is anchored on the Lua stack. */
typedef struct benchmark {
  shears_session *session;
  run_buffers buffers;
  size_t batch;
  int64_t run_count;
} benchmark;

/* Checks the arguments (handle, batch, run_count, samples). */
static benchmark push_benchmark(lua_State *L) {
  constexpr int MAX_RUNS = 10000;
  const plan_handle *handle = check_plan(L);
  const shears_plan *plan = handle->plan;
  benchmark bench = {.batch = check_batch(L, plan), .run_count = bind_check_integer(L, 3, "latency")};
  if (bench.run_count < 0 || bench.run_count > MAX_RUNS)
    bind_fail(L, "latency: expected 0 to %d runs, got %lld", MAX_RUNS, (long long)bench.run_count);
  luaL_checktype(L, 4, LUA_TTABLE);
  bench.session = start_session(L, handle, lua_newuserdatauv(L, shears_session_size(plan), 0));
  bench.session->ignores_checks = true;
  bench.buffers = push_buffers(L, plan);
  for (size_t i = 0; i < shears_plan_input_count(plan); i++) {
    const shears_port *port = shears_plan_input(plan, i);
    tensor *input = bind_new_tensor(L, port->dtype, get_port_shape(port, bench.batch));
    bench.buffers.inputs[i] =
        memset(tensor_data(input), 0, (size_t)tensor_count(input) * dtype_get_size(port->dtype));
  }
  push_outputs(L, plan, bench.batch, bench.buffers.outputs);
  run_session(L, bench.session, bench.buffers, bench.batch);
  bench.session->poll_context = nullptr; /* as in a host's session; the warm-up run met the time limit */
  return bench;
}

static void append_seconds(lua_State *L, lua_Number nanoseconds) {
  lua_pushnumber(L, nanoseconds * 1e-9);
  lua_rawseti(L, 4, (lua_Integer)lua_rawlen(L, 4) + 1);
}

/* core.time_plan(handle, batch, run_count, samples) appends the duration of each run, in seconds. */
static int time_plan(lua_State *L) {
  benchmark bench = push_benchmark(L);
  for (int64_t run = 0; run < bench.run_count; run++) {
    int64_t start = clock_get_nanoseconds();
    run_session(L, bench.session, bench.buffers, bench.batch);
    append_seconds(L, (lua_Number)(clock_get_nanoseconds() - start));
  }
  return 0;
}

/* core.time_plan_on_cpu(handle, batch, run_count, samples) appends the thread's mean CPU seconds per run. */
static int time_plan_on_cpu(lua_State *L) {
  benchmark bench = push_benchmark(L);
  int64_t start = clock_get_thread_nanoseconds();
  for (int64_t run = 0; run < bench.run_count; run++)
    run_session(L, bench.session, bench.buffers, bench.batch);
  append_seconds(L, (lua_Number)(clock_get_thread_nanoseconds() - start) / (lua_Number)bench.run_count);
  return 0;
}

/* core.profile_plan(handle, batch, run_count, samples) appends the seconds of each instruction, per run. */
static int profile_plan(lua_State *L) {
  benchmark bench = push_benchmark(L);
  const shears_plan *plan = bench.session->plan;
  for (int64_t run = 0; run < bench.run_count; run++) {
    (void)session_copy_inputs(bench.session, bench.buffers.inputs, bench.batch);
    for (size_t i = 0; i < plan->instruction_count; i++) {
      int64_t start = clock_get_nanoseconds();
      float_mode host_mode = denormals_flush();
      (void)instruction_run(bench.session, &plan->instructions[i], bench.batch);
      denormals_restore(host_mode);
      append_seconds(L, (lua_Number)(clock_get_nanoseconds() - start));
    }
  }
  return 0;
}

static int reset_plan(lua_State *L) {
  shears_session_reset(check_plan(L)->session);
  return 0;
}

/* core.seed_plan(handle, seed) */
static int seed_plan(lua_State *L) {
  shears_session_seed(get_session(L, check_plan(L)), (uint64_t)bind_check_integer(L, 2, "seed"));
  return 0;
}

void bind_open_plan(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"open_plan", open_plan},
      {"describe_plan", describe_plan},
      {"run_plan", run_plan},
      {"time_plan", time_plan},
      {"time_plan_on_cpu", time_plan_on_cpu},
      {"profile_plan", profile_plan},
      {"reset_plan", reset_plan},
      {"seed_plan", seed_plan},
      {},
  };
  bind_new_metatable(L, PLAN_TYPE, finalize_plan);
  lua_pop(L, 1);
  luaL_setfuncs(L, functions, 0);
  bind_set_text(L, "PLAN_MAGIC", PLAN_MAGIC);
}
