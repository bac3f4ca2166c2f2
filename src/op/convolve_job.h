/* What the two algorithms of op/convolve.h share. A tap is one element of the kernel. It pairs a box of the
 * output plane with a strided box of the image plane. */
#pragma once

#include <string.h>

#include "op/convolve.h"

typedef struct tap {
  window_span spans[WINDOW_AXES];
} tap;

typedef struct job {
  const convolution *c;
  window window; /* the part of the output that the taps cover */
  convolve_target target;
  float *image; /* of these three arrays, only `target` is written */
  float *weight;
  float *output;
  int64_t image_area;
  int64_t output_area;
  int64_t group_inputs;
  int64_t group_outputs;
  int64_t tap_count;
  tap *taps;
  int64_t width;  /* of the two matrices, in columns */
  float *columns; /* [group_inputs * tap_count, width] */
  float *rows;    /* [group_outputs, width] */
} job;

static inline int64_t count_taps(const window *w) {
  return w->axes[0].kernel * w->axes[1].kernel * w->axes[2].kernel;
}

static inline void find_taps(job *j) {
  for (int64_t t = 0; t < count_taps(&j->window); t++) {
    int64_t remainder = t;
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
      const window_axis *axis = &j->window.axes[i];
      int64_t origin = remainder % axis->kernel * axis->dilation - axis->before;
      j->taps[t].spans[i] = window_clip(axis, origin, axis->stride, axis->output);
      remainder /= axis->kernel;
    }
  }
}

/* Copies and sums use fixed-size blocks, which compile to single instructions: most runs are too short to
 * amortize a memcpy call or the prologue of a vectorized loop. */
constexpr int BLOCK = 4;

static inline void copy_run(float *restrict to, const float *restrict from, int64_t step, int64_t count) {
  if (step == 1 && count >= BLOCK) {
    for (int64_t i = 0; i + BLOCK < count; i += BLOCK)
      memcpy(to + i, from + i, BLOCK * sizeof(float));
    memcpy(to + count - BLOCK, from + count - BLOCK, BLOCK * sizeof(float));
    return;
  }
  int64_t i = 0;
  for (; step == 2 && i + BLOCK < count; i += BLOCK)
    for (int lane = 0; lane < BLOCK; lane++)
      to[i + lane] = from[2 * (i + lane)];
  for (; i < count; i++)
    to[i] = from[i * step];
}

static inline void add_run(float *restrict to, int64_t step, const float *restrict from, int64_t count) {
  int64_t i = 0;
  for (; step == 1 && i + BLOCK <= count; i += BLOCK)
    for (int lane = 0; lane < BLOCK; lane++)
      to[i + lane] += from[i + lane];
  for (; i < count; i++)
    to[i * step] += from[i];
}

/* Copies the box of a tap from an image plane to `line`, which has the window's output sizes, or adds it the
 * other way if the target is the image. Positions in the padding are skipped. */
static inline void transfer_tap(const job *j, tap t, float *image, float *line) {
  const window_axis *axes = j->window.axes;
  for (int64_t z = 0; z < t.spans[0].count; z++) {
    int64_t image_row = (t.spans[0].start + z * axes[0].stride) * axes[1].input + t.spans[1].start;
    int64_t output_row = (t.spans[0].first + z) * axes[1].output + t.spans[1].first;
    for (int64_t y = 0; y < t.spans[1].count; y++) {
      float *in = image + (image_row + y * axes[1].stride) * axes[2].input + t.spans[2].start;
      float *out = line + (output_row + y) * axes[2].output + t.spans[2].first;
      if (j->target == TO_IMAGE)
        add_run(in, axes[2].stride, out, t.spans[2].count);
      else
        copy_run(out, in, axes[2].stride, t.spans[2].count);
    }
  }
}

static inline float *get_image_plane(const job *j, int64_t sample, int64_t channel) {
  return j->image + (sample * j->c->in_channels + channel) * j->image_area;
}

static inline float *get_output_plane(const job *j, int64_t sample, int64_t channel) {
  return j->output + (sample * j->c->out_channels + channel) * j->output_area;
}

/* Whether the convolution is depthwise, and its phases are not much larger than its planes, as they can be
 * with a large padding, stride or dilation. */
bool depthwise_is_applicable(const job *j);
[[nodiscard]] shears_status depthwise_run(context *ctx, job *j);
