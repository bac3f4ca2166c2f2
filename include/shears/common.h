/* Declarations shared by the runtime and the engine: status codes, errors, element types and the allocator.
 *
 * Later versions keep these headers' names and meanings. They may add fields at the end of a struct, so start
 * from its defaults or from zeros, and compile against the headers of the library that you link. */
#ifndef SHEARS_COMMON_H
#define SHEARS_COMMON_H

#include <stddef.h>

/* The version of these headers. */
#define SHEARS_VERSION "0.1.0"

#if defined(_WIN32) && defined(SHEARS_BUILDING)
#define SHEARS_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define SHEARS_API __attribute__((visibility("default")))
#else
#define SHEARS_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The result of every call that can fail. A call that fails has changed nothing. */
typedef enum shears_status {
  SHEARS_OK = 0,
  SHEARS_ERROR_ARGUMENT = 1,    /* an invalid value, shape or type */
  SHEARS_ERROR_MEMORY = 2,      /* an allocation failed, or the memory limit was reached */
  SHEARS_ERROR_FILE = 3,        /* a file could not be opened, read or written */
  SHEARS_ERROR_FORMAT = 4,      /* a file is damaged, or is not in the expected format */
  SHEARS_ERROR_UNSUPPORTED = 5, /* valid, but unsupported or over a limit */
  SHEARS_ERROR_SCRIPT = 6,      /* Lua code raised an error */
  SHEARS_ERROR_TIME = 7,        /* a script exceeded its time limit */
  SHEARS_ERROR_CANCELLED = 8,   /* the host cancelled the job */
  SHEARS_ERROR_BUSY = 9,        /* the engine is running something else */
  SHEARS_RUNNING = 10           /* not a failure: the job has not finished */
} shears_status;

/* Owned by the caller. After a failure, `message` names the parameter, and the expected and actual values. */
typedef struct shears_error {
  shears_status status;
  char message[512];
} shears_error;

/* Element types. The numbers are stored in files and never change. */
typedef enum shears_dtype {
  SHEARS_FLOAT32 = 0,
  SHEARS_FLOAT64 = 1,
  SHEARS_FLOAT16 = 2,
  SHEARS_BFLOAT16 = 3,
  SHEARS_INT64 = 4,
  SHEARS_INT32 = 5,
  SHEARS_INT8 = 6,
  SHEARS_UINT8 = 7,
  SHEARS_BOOL = 8
} shears_dtype;

/* The maximum number of dimensions of a tensor. */
enum { SHEARS_MAX_RANK = 8 };

/* The host's allocator. Leave both functions NULL for malloc and free. `allocate` returns NULL on failure,
 * and its blocks need no particular alignment. `release` receives the size that was allocated. */
typedef struct shears_allocator {
  void *(*allocate)(void *user, size_t size);
  void (*release)(void *user, void *block, size_t size);
  void *user; /* the first argument of both */
} shears_allocator;

#ifdef __cplusplus
}
#endif

#endif
