/* Sessions: frames in the host's memory, and the copies between them and the host's buffers. */
#include <math.h>
#include <string.h>

#include "kernel/denormals.h"
#include "kernel/finite.h"
#include "runtime/instructions.h"

/* The memory holds the session struct, the frames at the next aligned address, and then the scratch. */
constexpr int SESSION_BYTES =
    (sizeof(shears_session) + MEMORY_ALIGNMENT - 1) / MEMORY_ALIGNMENT * MEMORY_ALIGNMENT;

static size_t get_workspace_bytes(const shears_plan *plan) {
  return (plan->max_batch * plan->frame_stride + plan->threads * plan->scratch_size) * sizeof(float);
}

size_t shears_session_size(const shears_plan *plan) {
  return plan ? MEMORY_ALIGNMENT - 1 + SESSION_BYTES + get_workspace_bytes(plan) : 0;
}

shears_status shears_session_init(const shears_plan *plan, void *memory, size_t size,
                                  shears_session **session) {
  if (session)
    *session = nullptr;
  if (!plan || !memory || !session || size < shears_session_size(plan))
    return SHEARS_ERROR_ARGUMENT;
  char *start = (char *)memory + (MEMORY_ALIGNMENT - (uintptr_t)memory % MEMORY_ALIGNMENT) % MEMORY_ALIGNMENT;
  *session = (shears_session *)start;
  **session = (shears_session){.plan = plan, .frames = (float *)(start + SESSION_BYTES)};
  (*session)->scratch = (*session)->frames + plan->max_batch * plan->frame_stride;
  /* This also faults in every page, so that the first run does not. */
  memset((*session)->frames, 0, get_workspace_bytes(plan));
  shears_session_seed(*session, 0);
  return SHEARS_OK;
}

void shears_session_seed(shears_session *session, uint64_t seed) {
  if (session)
    random_seed(&session->random, seed);
}

void shears_session_set_runner(shears_session *session, shears_task_runner runner, void *user) {
  if (session) {
    session->runner = runner;
    session->runner_user = user;
  }
}

static float *get_port_values(const shears_session *session, const plan_port *port, size_t row) {
  return session->frames + row * session->plan->frame_stride + port->offset;
}

void shears_session_reset(shears_session *session) {
  if (!session)
    return;
  const port_list *states = &session->plan->ports[PORT_STATE];
  for (size_t row = 0; row < session->plan->max_batch; row++) {
    for (size_t i = 0; i < states->count; i++)
      memset(get_port_values(session, &states->ports[i], row), 0, states->ports[i].count * sizeof(float));
  }
}

static int64_t read_integer(shears_dtype dtype, const void *source, size_t index) {
  switch (dtype) {
  case SHEARS_INT64:
    return ((const int64_t *)source)[index];
  case SHEARS_INT32:
    return ((const int32_t *)source)[index];
  case SHEARS_INT8:
    return ((const int8_t *)source)[index];
  case SHEARS_BOOL:
    return ((const uint8_t *)source)[index] != 0;
  default:
    return ((const uint8_t *)source)[index];
  }
}

/* Returns false for an integer beyond PLAN_EXACT_INTEGERS. */
static bool convert_to_floats(shears_dtype dtype, const void *source, float *target, size_t count) {
  if (dtype == SHEARS_FLOAT32) {
    memcpy(target, source, count * sizeof(float));
  } else if (dtype == SHEARS_FLOAT64) {
    for (size_t i = 0; i < count; i++)
      target[i] = (float)((const double *)source)[i];
  } else {
    for (size_t i = 0; i < count; i++) {
      int64_t value = read_integer(dtype, source, i);
      if (value < -PLAN_EXACT_INTEGERS || value > PLAN_EXACT_INTEGERS)
        return false;
      target[i] = (float)value;
    }
  }
  return true;
}

static void write_element(shears_dtype dtype, void *target, size_t index, float value) {
  int64_t integer = fabsf(value) < 0x1p63F ? (int64_t)value : 0;
  switch (dtype) {
  case SHEARS_FLOAT64:
    ((double *)target)[index] = value;
    break;
  case SHEARS_INT64:
    ((int64_t *)target)[index] = integer;
    break;
  case SHEARS_INT32:
    ((uint32_t *)target)[index] = (uint32_t)integer;
    break;
  case SHEARS_BOOL:
    ((uint8_t *)target)[index] = value != 0;
    break;
  default:
    ((uint8_t *)target)[index] = (uint8_t)integer;
  }
}

static void convert_from_floats(shears_dtype dtype, const float *source, void *target, size_t count) {
  if (dtype == SHEARS_FLOAT32) {
    memcpy(target, source, count * sizeof(float));
    return;
  }
  for (size_t i = 0; i < count; i++)
    write_element(dtype, target, i, source[i]);
}

/* The host's buffer interleaves the rows of a batch in contiguous runs of this length. */
static size_t get_run_length(const plan_port *port) {
  size_t length = 1;
  for (int axis = port->description.batch_axis + 1; axis < port->description.rank; axis++)
    length *= (size_t)port->description.shape[axis];
  return length;
}

static bool read_port(shears_session *session, const plan_port *port, const char *buffer, size_t batch) {
  shears_dtype dtype = port->description.dtype;
  size_t length = get_run_length(port);
  /* With no batch dimension, every row reads the same values. */
  size_t buffer_stride = port->description.batch_axis < 0 ? 0 : length * dtype_get_size(dtype);
  for (size_t start = 0; start < port->count; start += length) {
    for (size_t row = 0; row < batch; row++, buffer += buffer_stride) {
      if (!convert_to_floats(dtype, buffer, get_port_values(session, port, row) + start, length))
        return false;
    }
  }
  return true;
}

static void write_port(const shears_session *session, const plan_port *port, char *buffer, size_t batch) {
  shears_dtype dtype = port->description.dtype;
  size_t length = get_run_length(port);
  /* With no batch dimension, every row has the same values. */
  size_t rows = port->description.batch_axis < 0 ? 1 : batch;
  for (size_t start = 0; start < port->count; start += length) {
    for (size_t row = 0; row < rows; row++, buffer += length * dtype_get_size(dtype))
      convert_from_floats(dtype, get_port_values(session, port, row) + start, buffer, length);
  }
}

bool session_copy_inputs(shears_session *session, const void *const inputs[], size_t batch) {
  const port_list *list = &session->plan->ports[PORT_INPUT];
  for (size_t i = 0; i < list->count; i++) {
    if (!inputs || !inputs[i] || !read_port(session, &list->ports[i], inputs[i], batch))
      return false;
  }
  return true;
}

/* State updates are copies that come last, after every instruction that can fail or be interrupted. */
static shears_status run_instruction(shears_session *session, const instruction *instr, size_t batch) {
  if (session->poll_context && instr->opcode != OPCODE_COPY)
    TRY(context_poll(session->poll_context));
  return instruction_run(session, instr, batch) || session->ignores_checks ? SHEARS_OK
                                                                           : SHEARS_ERROR_ARGUMENT;
}

static shears_status run_instructions(shears_session *session, size_t batch) {
  const shears_plan *plan = session->plan;
  random_state saved_random = session->random;
  float_mode saved_mode = denormals_flush();
  shears_status status = SHEARS_OK;
  for (size_t i = 0; status == SHEARS_OK && i < plan->instruction_count; i++)
    status = run_instruction(session, &plan->instructions[i], batch);
  denormals_restore(saved_mode);
  if (status != SHEARS_OK)
    session->random = saved_random;
  return status;
}

/* Copies a row's states to the backup that follows its frame or, if `restores`, from there. */
static void copy_states(shears_session *session, size_t row, bool restores) {
  const shears_plan *plan = session->plan;
  const port_list *states = &plan->ports[PORT_STATE];
  float *backup = session->frames + row * plan->frame_stride + plan->frame_size;
  for (size_t i = 0; i < states->count; backup += states->ports[i++].count) {
    float *values = get_port_values(session, &states->ports[i], row);
    memcpy(restores ? values : backup, restores ? backup : values, states->ports[i].count * sizeof(float));
  }
}

/* A new state may have no NaN. It may have an infinity only where that can be intended, as in an attention
 * mask: if the old state has one, or a constant of the plan does. */
static bool has_valid_states(const shears_session *session, size_t row) {
  const shears_plan *plan = session->plan;
  const port_list *states = &plan->ports[PORT_STATE];
  const float *backup = session->frames + row * plan->frame_stride + plan->frame_size;
  for (size_t i = 0; i < states->count; backup += states->ports[i++].count) {
    const float *values = get_port_values(session, &states->ports[i], row);
    size_t count = states->ports[i].count;
    if (kernel_is_finite(plan->ctx.isa, values, count))
      continue;
    bool allows_infinity = plan->has_infinite_constant || !kernel_is_finite(plan->ctx.isa, backup, count);
    if (!allows_infinity || !kernel_is_bounded(plan->ctx.isa, values, count, MAGNITUDE_INFINITE))
      return false;
  }
  return true;
}

shears_status shears_session_run(shears_session *session, const void *const inputs[], void *const outputs[],
                                 size_t batch) {
  if (!session || batch < 1 || batch > session->plan->max_batch)
    return SHEARS_ERROR_ARGUMENT;
  const shears_plan *plan = session->plan;
  const port_list *output_ports = &plan->ports[PORT_OUTPUT];
  for (size_t i = 0; i < output_ports->count; i++) {
    if (!outputs || !outputs[i])
      return SHEARS_ERROR_ARGUMENT;
  }
  if (!session_copy_inputs(session, inputs, batch))
    return SHEARS_ERROR_ARGUMENT;
  size_t state_row_count = plan->ports[PORT_STATE].count > 0 ? batch : 0;
  for (size_t row = 0; row < state_row_count; row++)
    copy_states(session, row, false);
  TRY(run_instructions(session, batch));
  for (size_t i = 0; i < output_ports->count; i++)
    write_port(session, &output_ports->ports[i], outputs[i], batch);
  for (size_t row = 0; row < state_row_count; row++) {
    if (!has_valid_states(session, row))
      copy_states(session, row, true);
  }
  return SHEARS_OK;
}

static const plan_port *get_state_port(const shears_session *session, size_t index, size_t row) {
  if (!session || index >= session->plan->ports[PORT_STATE].count || row >= session->plan->max_batch)
    return nullptr;
  return &session->plan->ports[PORT_STATE].ports[index];
}

shears_status shears_session_get_state(const shears_session *session, size_t index, size_t row,
                                       void *buffer) {
  const plan_port *port = get_state_port(session, index, row);
  if (!port || !buffer)
    return SHEARS_ERROR_ARGUMENT;
  convert_from_floats(port->description.dtype, get_port_values(session, port, row), buffer, port->count);
  return SHEARS_OK;
}

shears_status shears_session_set_state(shears_session *session, size_t index, size_t row,
                                       const void *buffer) {
  const plan_port *port = get_state_port(session, index, row);
  if (!port || !buffer)
    return SHEARS_ERROR_ARGUMENT;
  shears_dtype dtype = port->description.dtype;
  for (size_t i = 0; i < port->count; i++) {
    float value = 0;
    if (!convert_to_floats(dtype, (const char *)buffer + i * dtype_get_size(dtype), &value, 1) ||
        !kernel_is_bounded(session->plan->ctx.isa, &value, 1, MAGNITUDE_INFINITE))
      return SHEARS_ERROR_ARGUMENT;
  }
  (void)convert_to_floats(dtype, buffer, get_port_values(session, port, row), port->count);
  return SHEARS_OK;
}

static const plan_port *find_state(const shears_plan *plan, const shears_port *query) {
  const port_list *list = &plan->ports[PORT_STATE];
  for (size_t i = 0; i < list->count; i++) {
    const shears_port *port = &list->ports[i].description;
    if (strcmp(port->name, query->name) == 0 && port->dtype == query->dtype && port->rank == query->rank &&
        memcmp(port->shape, query->shape, sizeof port->shape) == 0)
      return &list->ports[i];
  }
  return nullptr;
}

size_t shears_session_transfer(shears_session *target, const shears_session *source) {
  if (!target || !source)
    return 0;
  const port_list *list = &target->plan->ports[PORT_STATE];
  if (target == source)
    return list->count;
  shears_session_reset(target);
  target->random = source->random;
  size_t transferred_count = 0;
  for (size_t i = 0; i < list->count; i++) {
    const plan_port *port = &list->ports[i];
    const plan_port *match = find_state(source->plan, &port->description);
    for (size_t row = 0; match && row < target->plan->max_batch && row < source->plan->max_batch; row++)
      memcpy(get_port_values(target, port, row), get_port_values(source, match, row),
             port->count * sizeof(float));
    transferred_count += match != nullptr;
  }
  return transferred_count;
}
