/* Threads, mutexes, and the locale of a thread. */
#pragma once

#include <locale.h>
#include <pthread.h>

typedef pthread_t thread_handle;

/* Runs body(data) on a new thread, which must be joined. False if the thread cannot be created. */
[[nodiscard]] static inline bool thread_start(thread_handle *thread, void *(*body)(void *data), void *data) {
  return pthread_create(thread, nullptr, body, data) == 0;
}

static inline void thread_join(thread_handle thread) {
  (void)pthread_join(thread, nullptr);
}

typedef pthread_mutex_t mutex;
#define MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER

static inline void mutex_lock(mutex *lock) {
  (void)pthread_mutex_lock(lock);
}

static inline void mutex_unlock(mutex *lock) {
  (void)pthread_mutex_unlock(lock);
}

typedef locale_t locale_handle;

/* The "C" locale, or nullptr if there is no memory for it. */
static inline locale_handle locale_create_classic() {
  return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

/* Accepts nullptr. */
static inline void locale_free(locale_handle locale) {
  if (locale)
    freelocale(locale);
}

/* Sets the calling thread's locale, and returns its previous one. */
static inline locale_handle thread_set_locale(locale_handle locale) {
  return uselocale(locale);
}
