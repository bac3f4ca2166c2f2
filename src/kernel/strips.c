/* Products in the strip layouts. A unit of work is one slab over one tile: stage, sum, run the epilogue. */
#include "kernel/matrix_costs.h"
#include "kernel/strips_job.h"

static const strip_passes *get_passes(const packed_matrix *matrix) {
  return matrix->usage.groups ? &image_passes : &batch_passes;
}

/* The offsets in bytes of the arrays of strip_job within the scratch, which starts with `staged`. */
typedef struct scratch_offsets {
  size_t sums;
  size_t temporary;
  size_t input_scales;
  size_t end;
} scratch_offsets;

static scratch_offsets get_scratch_offsets(const packed_matrix *matrix, const packed_layout *packed) {
  const strip_tiling *tiling = &packed->tiling;
  bool has_input_scales = matrix->usage.groups == 0 && has_integer_sums(packed->layout);
  size_t channels =
      round_up(tiling->slab_channels, has_input_scales ? TRANSPOSED_ROWS : tiling->plane_channels);
  size_t sums_rows = round_up(tiling->slab_rows, matrix->usage.groups ? 1 : MAX_LANES);
  scratch_offsets offsets;
  offsets.sums =
      channels / tiling->plane_channels * tiling->plane_stride * tiling->position_bytes + OVERRUN_BYTES;
  offsets.temporary = offsets.sums + sums_rows * tiling->sums_stride * sizeof(float) + OVERRUN_BYTES;
  offsets.input_scales =
      offsets.temporary + round_up(get_passes(matrix)->get_temporary_bytes(matrix, packed), MEMORY_ALIGNMENT);
  offsets.end = offsets.input_scales + (has_input_scales ? tiling->sums_stride * sizeof(float) : 0);
  return offsets;
}

size_t strips_get_scratch_bytes(const packed_matrix *matrix, const packed_layout *packed) {
  return get_scratch_offsets(matrix, packed).end;
}

static void stage_tile(const strip_job *job, const output_tile *tile, index_range channels) {
  get_passes(job->matrix)->stage(job, tile, channels);
  if (!has_integer_sums(job->packed->layout) && job->quant.scale != 0)
    job->quantization->fake_quantize(&job->quant, job->staged,
                                     (channels.end - channels.first) * job->packed->tiling.plane_stride,
                                     job->staged);
}

/* Lists the tile's output and residual, if they are floats and the images exceed L2. Returns the number of
 * entries. */
static size_t list_prefetches(const strip_job *job, const output_tile *tile, index_range rows,
                              plane_prefetch *prefetch) {
  const matrix_product *product = job->product;
  const sliding_window *window = &job->packed->tiling.window;
  size_t channels = job->packed->tiling.slab_channels;
  size_t output_bytes = window->y.outputs * window->x.outputs * sizeof(float);
  size_t input_bytes = window->y.inputs * window->x.inputs * sizeof(float);
  double image_bytes =
      (double)output_bytes * (double)job->matrix->rows + (double)input_bytes * (double)channels;
  if (job->matrix->usage.groups != 1 || job->matrix->usage.output_quant.scale != 0 ||
      image_bytes < costs_by_isa[job->matrix->isa].l2_bytes)
    return 0;

  size_t pixel_bytes = (tile->top * window->x.outputs + tile->left) * sizeof(float);
  size_t count = 0;
  const float *images[] = {product->output + tile->image * product->output_stride,
                           product->residual ? product->residual + tile->image * product->residual_stride
                                             : nullptr};
  for (size_t i = 0; i < COUNT_OF(images) && images[i]; i++)
    prefetch[count++] = (plane_prefetch){(uintptr_t)images[i] + rows.first * output_bytes + pixel_bytes,
                                         output_bytes, rows.end - rows.first};
  return count;
}

static void sum_slab(const strip_job *job, const output_tile *tile, const strip_slab *slab,
                     index_range rows) {
  plane_prefetch prefetch[MAX_PREFETCHES];
  const packed_layout *packed = job->packed;
  const strip_group *groups = packed->arrays[ARRAY_GROUPS];
  const strip_kernel *kernel = get_strip_kernel(job->matrix->isa, packed->layout);
  strip_product product = {
      .groups = groups + slab[0].first_group,
      .groups_end = groups + slab[1].first_group,
      .words = (const strip_word *)packed->arrays[ARRAY_WEIGHTS] + slab->first_word,
      .staged = job->staged,
      .vectors = divide_up(count_positions(&packed->tiling, tile->height, tile->width), kernel->lanes),
      .sums = job->sums,
      .sums_stride = packed->tiling.sums_stride,
      .prefetch = prefetch,
      .prefetch_count = list_prefetches(job, tile, rows, prefetch),
  };
  kernel->multiply(&product);
}

void strips_multiply(const packed_matrix *matrix, const packed_layout *packed,
                     const matrix_product *product) {
  const strip_tiling *tiling = &packed->tiling;
  scratch_offsets offsets = get_scratch_offsets(matrix, packed);
  char *scratch = product->scratch;
  strip_job job = {.matrix = matrix,
                   .packed = packed,
                   .product = product,
                   .staging = KERNEL_SELECT(staging_kernels, matrix->isa),
                   .quantization = get_quantization_kernels(matrix->isa),
                   .bytes = get_byte_kernels(matrix->isa),
                   .quant = matrix->usage.quant,
                   .staged = scratch,
                   .sums = (float *)(scratch + offsets.sums),
                   .temporary = scratch + offsets.temporary,
                   .input_scales = (float *)(scratch + offsets.input_scales)};
  bool is_batch = matrix->usage.groups == 0;
  size_t height = tiling->window.y.outputs;
  size_t width = is_batch ? product->count : tiling->window.x.outputs;
  size_t x_tile_count = divide_up(width, tiling->tile_width);
  size_t image_tiles = x_tile_count * divide_up(height, tiling->tile_height);
  size_t tiles = image_tiles * (is_batch ? 1 : product->count);
  size_t slabs = divide_up(matrix->rows, tiling->slab_rows);
  /* With one group, all slabs share a staged tile. Otherwise each slab stages its own channels. */
  bool shares_tiles = matrix->usage.groups <= 1;

  index_range units = get_partition_range(product->part, tiles * slabs);
  size_t measured_image = SIZE_MAX;
  for (size_t unit = units.first; unit < units.end; unit++) {
    size_t slab_index = shares_tiles ? unit % slabs : unit / image_tiles % slabs;
    size_t tile_index =
        shares_tiles ? unit / slabs : unit / (image_tiles * slabs) * image_tiles + unit % image_tiles;
    output_tile tile = {.image = tile_index / image_tiles,
                        .top = tile_index % image_tiles / x_tile_count * tiling->tile_height,
                        .left = tile_index % x_tile_count * tiling->tile_width};
    tile.height = size_min(tiling->tile_height, height - tile.top);
    tile.width = size_min(tiling->tile_width, width - tile.left);
    const strip_slab *slab = (const strip_slab *)packed->arrays[ARRAY_SLABS] + slab_index;
    index_range rows = {slab_index * tiling->slab_rows,
                        size_min((slab_index + 1) * tiling->slab_rows, matrix->rows)};

    if (!is_batch && matrix->usage.quantizes_dynamically && tile.image != measured_image) {
      measured_image = tile.image;
      job.quant = get_input_quant(matrix, product->input + tile.image * product->input_stride);
    }
    if (!shares_tiles || slab_index == 0 || unit == units.first)
      stage_tile(&job, &tile, slab->channels);
    sum_slab(&job, &tile, slab, rows);
    get_passes(matrix)->finish(&job, &tile, rows);
  }
}
