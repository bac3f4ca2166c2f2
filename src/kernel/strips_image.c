/* Images in a strip layout: pads the input of a tile, and converts its sums to floats or to bytes. */
#include <string.h>

#include "kernel/strips_job.h"

static size_t count_input_pixels(const strip_tiling *tiling) {
  return tiling->window.y.inputs * tiling->window.x.inputs;
}

static bool is_contiguous(const strip_tiling *tiling) {
  return is_pointwise(&tiling->window.y) && is_pointwise(&tiling->window.x);
}

/* Quads are interleaved from this many padded planes at a time. */
constexpr int INTERLEAVED_CHANNELS = 16;

/* The distance between padded planes that are not yet interleaved. */
static size_t get_padded_bytes(const strip_tiling *tiling) {
  return round_up(tiling->plane_stride * tiling->position_pixels, MEMORY_ALIGNMENT);
}

/* The staging has the padded planes, then one quantized plane. The epilogue has the outputs of a slab. */
static size_t get_temporary_bytes(const packed_matrix *matrix, const packed_layout *packed) {
  const strip_tiling *tiling = &packed->tiling;
  if (!has_integer_sums(packed->layout))
    return 0;
  size_t quantized_bytes =
      matrix->usage.has_byte_input || is_contiguous(tiling) ? 0 : count_input_pixels(tiling);
  return size_max(INTERLEAVED_CHANNELS * get_padded_bytes(tiling) + quantized_bytes + OVERRUN_BYTES,
                  matrix->usage.output_quant.scale != 0
                      ? tiling->slab_rows * tiling->sums_stride * sizeof(float) + OVERRUN_BYTES
                      : 0);
}

/* The location of one phase of a tile's input within a plane. */
typedef struct phase_source {
  padded_lines lines;
  size_t offset;
} phase_source;

static phase_source locate_phase(const strip_tiling *tiling, const output_tile *tile, size_t phase) {
  size_t y_phase = phase / tiling->x_phases;
  size_t x_phase = phase % tiling->x_phases;
  const sliding_axis *y = &tiling->window.y;
  const sliding_axis *x = &tiling->window.x;
  uint64_t top = (uint64_t)tile->top * y->stride + (uint64_t)y_phase * y->dilation;
  uint64_t left = (uint64_t)tile->left * x->stride + (uint64_t)x_phase * x->dilation;
  index_range y_range = get_valid_range(y, top, y->stride, tile->height + tiling->halo);
  size_t pixels = tiling->position_pixels;
  size_t x_stride = pixels > 1 ? 1 : x->stride;
  index_range x_range = get_valid_range(x, left, x_stride, (tile->width + tiling->margin) * pixels);
  phase_source source = {
      .lines = {.line_stride = tiling->line_stride * pixels, .floats = tiling->phase_stride * pixels}};
  if (y_range.first == y_range.end || x_range.first == x_range.end)
    return source;
  source.lines.source_line_stride = y->stride * x->inputs;
  source.lines.source_stride = x_stride;
  source.lines.lines = y_range.end - y_range.first;
  source.lines.width = x_range.end - x_range.first;
  source.lines.top_padding = y_range.first;
  source.lines.left_padding = x_range.first;
  source.offset = (size_t)((top + y_range.first * y->stride - y->padding) * x->inputs + left +
                           x_range.first * x_stride - x->padding);
  return source;
}

constexpr int MAX_CACHED_PHASES = 8;

/* The input of a tile. With few enough phases, their locations are computed once for all channels. */
typedef struct tile_source {
  const strip_tiling *tiling;
  const output_tile *tile;
  size_t phase_count;
  phase_source phases[MAX_CACHED_PHASES];
} tile_source;

static inline phase_source get_phase(const tile_source *source, size_t phase) {
  return phase < MAX_CACHED_PHASES ? source->phases[phase]
                                   : locate_phase(source->tiling, source->tile, phase);
}

static const float *get_float_plane(const strip_job *job, const output_tile *tile, size_t channel) {
  return job->product->input + tile->image * job->product->input_stride +
         channel * count_input_pixels(&job->packed->tiling);
}

/* Phases are written in address order, since each writes zeros past its end. */
static void stage_floats(const strip_job *job, const tile_source *source, index_range channels) {
  const strip_tiling *tiling = source->tiling;
  for (size_t channel = channels.first; channel < channels.end; channel++) {
    float *target = (float *)job->staged + (channel - channels.first) * tiling->plane_stride;
    for (size_t phase = 0; phase < source->phase_count; phase++, target += tiling->phase_stride) {
      phase_source location = get_phase(source, phase);
      job->staging->pad_lines(&location.lines, get_float_plane(job, source->tile, channel) + location.offset,
                              target);
    }
  }
}

/* Copies each phase of the planes that `copy` describes, and leaves the padding unchanged. */
static void copy_phases(const strip_job *job, const tile_source *source, plane_copy copy) {
  for (size_t phase = 0; phase < source->phase_count; phase++) {
    phase_source location = get_phase(source, phase);
    plane_copy phase_copy = copy;
    phase_copy.source += location.offset;
    phase_copy.source_strides.line = location.lines.source_line_stride;
    phase_copy.source_step = location.lines.source_stride;
    phase_copy.target += phase * location.lines.floats +
                         location.lines.top_padding * location.lines.line_stride +
                         location.lines.left_padding;
    phase_copy.target_strides.line = location.lines.line_stride;
    phase_copy.lines = location.lines.lines;
    phase_copy.width = location.lines.width;
    job->bytes->copy_planes(&phase_copy);
  }
}

/* The inputs that the taps of `count` outputs span. */
static index_range get_input_span(const sliding_axis *axis, size_t first, size_t count) {
  uint64_t start = (uint64_t)first * axis->stride;
  index_range span =
      get_valid_range(axis, start, 1, (count - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1);
  size_t origin = span.first < span.end ? (size_t)(start + span.first - axis->padding) : 0;
  return (index_range){origin, origin + span.end - span.first};
}

/* Quantizes the part of a plane that the tile depends on, into the same part of `target`. */
static void quantize_tile(const strip_job *job, const output_tile *tile, const float *plane,
                          uint8_t *target) {
  const sliding_window *window = &job->packed->tiling.window;
  index_range lines = get_input_span(&window->y, tile->top, tile->height);
  index_range columns = get_input_span(&window->x, tile->left, tile->width);
  size_t count = columns.end - columns.first;
  size_t lines_per_call = 2 * count > window->x.inputs ? lines.end - lines.first : 1;
  for (size_t line = lines.first; line < lines.end; line += lines_per_call) {
    size_t offset = line * window->x.inputs + columns.first;
    job->quantization->quantize(&job->quant, plane + offset, (lines_per_call - 1) * window->x.inputs + count,
                                target + offset);
  }
}

/* Writes one padded plane of bytes for each channel, `stride` apart. */
static void pad_bytes(const strip_job *job, const tile_source *source, index_range channels, uint8_t *target,
                      size_t stride) {
  const strip_tiling *tiling = source->tiling;
  const matrix_product *product = job->product;
  const output_tile *tile = source->tile;
  size_t pixels = count_input_pixels(tiling);
  if (!is_contiguous(tiling))
    memset(target, job->quant.zero_point - job->quant.min, (channels.end - channels.first) * stride);
  if (job->matrix->usage.has_byte_input) {
    copy_phases(job, source,
                (plane_copy){.source = product->input_bytes + tile->image * product->input_stride +
                                       channels.first * pixels,
                             .source_strides.plane = pixels,
                             .target = target,
                             .target_strides.plane = stride,
                             .planes = channels.end - channels.first});
    return;
  }
  uint8_t *quantized = (uint8_t *)job->temporary + INTERLEAVED_CHANNELS * get_padded_bytes(tiling);
  for (size_t channel = channels.first; channel < channels.end; channel++, target += stride) {
    const float *plane = get_float_plane(job, tile, channel);
    if (is_contiguous(tiling)) {
      job->quantization->quantize(&job->quant, plane + tile->left, tile->width, target);
    } else {
      quantize_tile(job, tile, plane, quantized);
      copy_phases(job, source, (plane_copy){.source = quantized, .target = target, .planes = 1});
    }
  }
}

/* A channel after the last is not initialized: its weights are zero. Planes are interleaved in address order,
 * since each is written past its end. */
static void stage_quads(const strip_job *job, const tile_source *source, index_range channels) {
  const strip_tiling *tiling = source->tiling;
  size_t stride = get_padded_bytes(tiling);
  uint8_t *target = job->staged;
  for (size_t first = channels.first; first < channels.end; first += INTERLEAVED_CHANNELS) {
    size_t count = size_min(INTERLEAVED_CHANNELS, channels.end - first);
    pad_bytes(job, source, (index_range){first, first + count}, job->temporary, stride);
    for (size_t i = 0; i < count; i += tiling->plane_channels, target += tiling->plane_stride * QUAD_BYTES) {
      const uint8_t *padded = (uint8_t *)job->temporary + i * stride;
      size_t positions = source->phase_count * tiling->phase_stride;
      if (stages_tap_quads(job->packed->layout))
        job->bytes->expand_windows(padded, tiling->position_pixels, positions, target);
      else
        job->bytes->interleave_planes(padded, stride, positions, target);
    }
  }
}

static void stage(const strip_job *job, const output_tile *tile, index_range channels) {
  const strip_tiling *tiling = &job->packed->tiling;
  tile_source source;
  source.tiling = tiling;
  source.tile = tile;
  source.phase_count = tiling->y_phases * tiling->x_phases;
  for (size_t phase = 0; phase < size_min(source.phase_count, MAX_CACHED_PHASES); phase++)
    source.phases[phase] = locate_phase(tiling, tile, phase);
  if (stages_quads(job->packed->layout))
    stage_quads(job, &source, channels);
  else if (has_integer_sums(job->packed->layout))
    pad_bytes(job, &source, channels, job->staged, tiling->plane_stride);
  else
    stage_floats(job, &source, channels);
}

/* Lines shorter than a vector are rounded together with their gaps, and then copied. */
static void requantize(const strip_job *job, tile_epilogue epilogue, uint8_t *output) {
  const quant_params *quant = &job->matrix->usage.output_quant;
  if (epilogue.width >= job->staging->vector_bytes) {
    job->staging->requantize_tile(&epilogue, quant, output);
    return;
  }
  size_t width =
      round_up((epilogue.lines - 1) * epilogue.sums_line_stride + epilogue.width, job->staging->vector_bytes);
  plane_copy copy = {.source = job->temporary,
                     .source_strides = {width, epilogue.sums_line_stride},
                     .source_step = 1,
                     .target = output,
                     .target_strides = {epilogue.output_stride, epilogue.width},
                     .planes = epilogue.planes,
                     .lines = epilogue.lines,
                     .width = epilogue.width};
  epilogue.lines = 1;
  epilogue.width = epilogue.output_stride = width;
  job->staging->requantize_tile(&epilogue, quant, job->temporary);
  job->bytes->copy_planes(&copy);
}

/* A residual or an activation takes a pass in float first, over a few planes at a time to stay in L1. */
static void finish_bytes(const strip_job *job, const output_tile *tile, tile_epilogue epilogue,
                         unary_function activation, uint8_t *output) {
  if (!epilogue.residual && job->product->activation.kind == UNARY_IDENTITY) {
    requantize(job, epilogue, output);
    return;
  }
  constexpr int CHUNK_FLOATS = 2048;
  size_t pixels = tile->height * tile->width;
  size_t chunk_planes = divide_up(CHUNK_FLOATS, pixels);
  for (size_t first = 0; first < epilogue.planes; first += chunk_planes) {
    tile_epilogue chunk = epilogue;
    chunk.sums += first * epilogue.sums_stride;
    chunk.scales += first;
    chunk.bias = epilogue.bias ? epilogue.bias + first : nullptr;
    chunk.residual = epilogue.residual ? epilogue.residual + first * epilogue.residual_stride : nullptr;
    chunk.output = job->temporary;
    chunk.output_stride = pixels;
    chunk.planes = size_min(chunk_planes, epilogue.planes - first);
    job->staging->finish_tile(&chunk);
    if (activation.kind != UNARY_IDENTITY)
      kernel_unary(job->matrix->isa, activation, chunk.output, chunk.output, chunk.planes * pixels);
    /* Whole planes are contiguous in the output too. */
    size_t planes_per_call = pixels == epilogue.output_stride ? chunk.planes : 1;
    for (size_t plane = 0; plane < chunk.planes; plane += planes_per_call)
      job->quantization->quantize(&job->matrix->usage.output_quant, chunk.output + plane * pixels,
                                  planes_per_call * pixels,
                                  output + (first + plane) * epilogue.output_stride);
  }
}

static void finish(const strip_job *job, const output_tile *tile, index_range rows) {
  const matrix_product *product = job->product;
  const strip_tiling *tiling = &job->packed->tiling;
  size_t plane = tiling->window.y.outputs * tiling->window.x.outputs;
  size_t first = rows.first * plane + tile->top * tiling->window.x.outputs + tile->left;
  bool has_gaps = tiling->line_stride != tile->width;
  unary_function activation = product->activation;
  tile_epilogue epilogue = {
      .sums = job->sums,
      .sums_stride = tiling->sums_stride,
      .sums_line_stride = tiling->line_stride,
      .scales = get_row_scales(job->packed, rows.first),
      .input_scale = job->quant.scale,
      .bias = product->bias ? product->bias + rows.first : nullptr,
      .residual =
          product->residual ? product->residual + tile->image * product->residual_stride + first : nullptr,
      .residual_stride = plane,
      .output_stride = plane,
      .planes = rows.end - rows.first,
      .lines = has_gaps ? tile->height : 1,
      .width = has_gaps ? tile->width : tile->height * tile->width,
      .bounds = extract_bounds(&activation),
  };
  first += tile->image * product->output_stride;
  if (job->matrix->usage.output_quant.scale != 0) {
    finish_bytes(job, tile, epilogue, activation, product->output_bytes + first);
    return;
  }
  epilogue.output = product->output + first;
  job->staging->finish_tile(&epilogue);

  size_t pixels = tile->height * tile->width;
  size_t planes_per_call = pixels == plane ? epilogue.planes : 1;
  for (size_t i = 0; activation.kind != UNARY_IDENTITY && i < epilogue.planes; i += planes_per_call)
    kernel_unary(job->matrix->isa, activation, epilogue.output + i * plane, epilogue.output + i * plane,
                 pixels * planes_per_call);
}

const strip_passes image_passes = {get_temporary_bytes, stage, finish};
