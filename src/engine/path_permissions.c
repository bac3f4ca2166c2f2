/* The directories that sandboxed scripts may access. Scripts cannot create links or directories, so a path
 * that resolves inside a granted directory cannot be redirected later. */
#include <string.h>

#include "engine/internal.h"
#include "os/path.h"

static shears_status add_permission(shears_engine *engine, const char *directory, bool is_writable,
                                    shears_error *error) {
  char resolved[PATH_BUFFER_SIZE];
  if (path_get_type(directory) != PATH_DIRECTORY || !path_resolve_prefix(directory, resolved))
    return engine_fail(error, SHEARS_ERROR_FILE, "%s: expected an existing directory", directory);
  size_t length = strlen(resolved);
  path_permission *permission = host_allocate(&engine->options.allocator, sizeof *permission + length + 1);
  if (!permission)
    return engine_fail(error, SHEARS_ERROR_MEMORY, "out of memory: cannot grant access to %s", directory);
  memcpy(permission->directory, resolved, length + 1);
  permission->is_writable = is_writable;
  permission->next = engine->permissions;
  engine->permissions = permission;
  return SHEARS_OK;
}

shears_status shears_engine_grant(shears_engine *engine, const char *directory, shears_access access,
                                  shears_error *error) {
  if (!directory || (access != SHEARS_READ && access != SHEARS_READ_WRITE))
    return engine_fail(error, SHEARS_ERROR_ARGUMENT,
                       "expected a directory, and SHEARS_READ or SHEARS_READ_WRITE");
  TRY(engine_acquire(engine, nullptr, error));
  shears_status status = add_permission(engine, directory, access == SHEARS_READ_WRITE, error);
  engine_release(engine);
  return status;
}

shears_status permissions_check(shears_engine *engine, const char *path, bool is_write) {
  context *ctx = &engine->binding->ctx;
  if (engine->running_job && preempt_should_stop(engine->running_job))
    return FAIL(ctx, engine->running_job->stop_status, "%s", engine->running_job->error.message);
  char resolved[PATH_BUFFER_SIZE];
  const path_permission *match = path_resolve_prefix(path, resolved) ? engine->permissions : nullptr;
  while (match && ((is_write && !match->is_writable) ||
                   strncmp(resolved, match->directory, strlen(match->directory)) != 0))
    match = match->next;
  if (!match)
    return FAIL(ctx, SHEARS_ERROR_FILE,
                "the sandbox allows %s only inside the directories that were granted for it",
                is_write ? "writing" : "reading");
  /* Opening a pipe can block forever. */
  if (path_get_type(path) == PATH_SPECIAL)
    return FAIL(ctx, SHEARS_ERROR_FILE, "the sandbox opens only regular files");
  return SHEARS_OK;
}
