/* Depthwise convolution by polyphase decomposition. A phase holds the elements of a padded image plane whose
 * position is the same modulo the stride. With the phases in one flat array, every tap is an offset into it.
 */
#include "kernel/row_ops.h"
#include "kernel/shifted_sum.h"
#include "op/convolve_job.h"

typedef struct phases {
  instruction_set isa;
  int64_t count;
  int64_t area;         /* of one phase */
  int64_t length;       /* from the first output to the last, when they are spaced like a phase's elements */
  float *inputs;        /* [count, area] */
  float *outputs;       /* [area], after `area` zeros */
  int64_t *tap_offsets; /* into `inputs` */
  shifted_term *terms;
} phases;

/* Returns the window whose taps are the phases of `w`, with enough outputs for all shifts of its kernel. */
static window get_phase_window(window w) {
  for (int i = 0; i < WINDOW_AXES; i++) {
    window_axis *axis = &w.axes[i];
    int64_t extent = window_get_extent(axis);
    axis->output += (extent - 1) / axis->stride;
    axis->kernel = extent < axis->stride ? extent : axis->stride;
    axis->dilation = 1;
  }
  return w;
}

bool depthwise_is_applicable(const job *j) {
  window w = get_phase_window(j->c->window);
  double size = 1;
  for (int i = 0; i < WINDOW_AXES; i++)
    size *= (double)w.axes[i].kernel * (double)w.axes[i].output;
  return j->group_inputs == 1 && j->c->groups > 1 &&
         size <= 4 * ((double)j->image_area + (double)j->output_area + (double)j->tap_count) &&
         count_taps(&w) <= j->tap_count;
}

static void find_tap_offsets(const job *j, const phases *p) {
  for (int64_t t = 0; t < j->tap_count; t++) {
    int64_t divisor = j->tap_count;
    int64_t phase = 0;
    int64_t shift = 0;
    for (int i = 0; i < WINDOW_AXES; i++) {
      const window_axis *axis = &j->c->window.axes[i];
      divisor /= axis->kernel;
      int64_t position = t / divisor % axis->kernel * axis->dilation;
      phase = phase * j->window.axes[i].kernel + position % axis->stride;
      shift = shift * j->window.axes[i].output + position / axis->stride;
    }
    p->tap_offsets[t] = phase * p->area + shift;
  }
}

static void sum_terms(const phases *p, float *result, const float *source, int64_t length,
                      int64_t term_count) {
  KERNEL_SELECT(shifted_sum_kernels, p->isa)
      ->sum(result, source, (size_t)length, p->terms, (size_t)term_count);
}

/* Adds `p->outputs` to an output plane if that is the target, and otherwise copies the other way. */
static void transfer_outputs(const job *j, const phases *p, float *output) {
  const window_axis *axes = j->c->window.axes;
  for (int64_t z = 0; z < axes[0].output; z++)
    for (int64_t y = 0; y < axes[1].output; y++, output += axes[2].output) {
      float *row = p->outputs + (z * j->window.axes[1].output + y) * j->window.axes[2].output;
      if (j->target == TO_OUTPUT)
        add_run(output, 1, row, axes[2].output);
      else
        copy_run(row, output, 1, axes[2].output);
    }
}

static void add_to_image_plane(const job *j, const phases *p, float *image, const float *weights) {
  for (int64_t phase = 0; phase < p->count; phase++) {
    int64_t term_count = 0;
    for (int64_t t = 0; t < j->tap_count; t++) {
      int64_t shift = p->tap_offsets[t] - phase * p->area;
      if (shift >= 0 && shift < p->area)
        p->terms[term_count++] = (shifted_term){-shift, weights[t]};
    }
    /* The padding before and after the image's box needs no gradient. */
    int64_t first = 0;
    int64_t last = 0;
    for (int i = 0; i < WINDOW_AXES; i++) {
      window_span span = j->taps[phase].spans[i];
      first = first * j->window.axes[i].output + span.first;
      last = last * j->window.axes[i].output + span.first + span.count - 1;
    }
    if (last >= first)
      sum_terms(p, p->inputs + first, p->outputs + first, last - first + 1, term_count);
    transfer_tap(j, j->taps[phase], image, p->inputs);
  }
}

static void run_plane(const job *j, const phases *p, float *image, float *weights, float *output) {
  if (j->target != TO_OUTPUT)
    transfer_outputs(j, p, output);
  if (j->target == TO_IMAGE) {
    add_to_image_plane(j, p, image, weights);
    return;
  }
  for (int64_t phase = 0; phase < p->count; phase++)
    transfer_tap(j, j->taps[phase], image, p->inputs + phase * p->area);
  if (j->target == TO_WEIGHT) {
    for (int64_t t = 0; t < j->tap_count; t++)
      weights[t] += KERNEL_SELECT(row_kernels, p->isa)
                        ->dot(p->outputs, p->inputs + p->tap_offsets[t], (size_t)p->length);
    return;
  }
  for (int64_t t = 0; t < j->tap_count; t++)
    p->terms[t] = (shifted_term){p->tap_offsets[t], weights[t]};
  sum_terms(p, p->outputs, p->inputs, p->length, j->tap_count);
  transfer_outputs(j, p, output);
}

shears_status depthwise_run(context *ctx, job *j) {
  j->window = get_phase_window(j->c->window);
  find_taps(j);
  phases p = {.isa = ctx->isa, .count = count_taps(&j->window), .area = window_count_outputs(&j->window)};
  for (int i = 0; i < WINDOW_AXES; i++)
    p.length = p.length * j->window.axes[i].output + j->c->window.axes[i].output - 1;
  p.length++;
  int64_t input_size = p.count * p.area + SHIFTED_SUM_SLACK;
  p.inputs = memory_allocate_zeros(ctx, (size_t)(input_size + 2 * p.area + SHIFTED_SUM_SLACK), sizeof(float));
  p.tap_offsets = memory_allocate(ctx, (size_t)j->tap_count, sizeof(int64_t));
  p.terms = memory_allocate(ctx, (size_t)j->tap_count, sizeof(shifted_term));
  bool is_allocated = p.inputs && p.tap_offsets && p.terms;
  if (is_allocated) {
    p.outputs = p.inputs + input_size + p.area;
    find_tap_offsets(j, &p);
    for (int64_t sample = 0; sample < j->c->batch; sample++)
      for (int64_t channel = 0; channel < j->c->out_channels; channel++)
        run_plane(j, &p, get_image_plane(j, sample, channel / j->group_outputs),
                  j->weight + channel * j->tap_count, get_output_plane(j, sample, channel));
  }
  memory_release(ctx, p.inputs);
  memory_release(ctx, p.tap_offsets);
  memory_release(ctx, p.terms);
  return is_allocated ? SHEARS_OK : SHEARS_ERROR_MEMORY;
}
