/* The lanes are queries, so the softmax needs no reduction across lanes, and keys and values need no copy. */
#include "kernel/attention.h"

#include "kernel/vector/matmul_tile.h"
#include "kernel/vector/vec_math.h"

static_assert(ATTENTION_BLOCK % PANEL_COLUMNS == 0);

/* target = left * right * factors, plus the old target if `accumulates`. There is a factor for each column.
 */
typedef struct panel_product {
  strided_matrix left;
  size_t depth;
  const float *right;
  const float *factors;
  float *target;
} panel_product;

SPECIALIZED void multiply_tile(size_t rows, size_t first_row, bool accumulates,
                               const panel_product *product) {
  vec sums[TILE_ROWS * TILE_VECTORS];
  sum_tile(rows, get_submatrix(product->left, first_row, 0), product->depth, product->right, sums);
  float *target = product->target + first_row * PANEL_COLUMNS;
  const float *factors = product->factors;
  UNROLLED
  for (size_t i = 0; i < rows * TILE_VECTORS; i++) {
    vec factor = vec_load(factors + i % TILE_VECTORS * VEC_LANES);
    vec addend = accumulates ? vec_load(target + i * VEC_LANES) : vec_set(0);
    vec_store(target + i * VEC_LANES, vec_fma(sums[i], factor, addend));
  }
}

[[gnu::noinline]] static void add_scores(size_t key_count, const panel_product *product) {
  FOR_EACH_TILE(key_count, multiply_tile, true, product)
}

[[gnu::noinline]] static void sum_values(size_t value_depth, const panel_product *product) {
  FOR_EACH_TILE(value_depth, multiply_tile, false, product)
}

/* Replaces the scores with the numerators of their softmax, and writes the inverses of the denominators. A
 * maximum may skip a NaN, which still propagates through the sum. */
static void exponentiate(panel_row *scores, size_t key_count, panel_row inverse_sums) {
  vec maxima[TILE_VECTORS], sums[TILE_VECTORS] = {};
  UNROLLED
  for (size_t i = 0; i < TILE_VECTORS; i++)
    maxima[i] = vec_set(-INFINITY);
  for (size_t key = 0; key < key_count; key++) {
    UNROLLED
    for (size_t i = 0; i < TILE_VECTORS; i++)
      maxima[i] = vec_max(maxima[i], vec_load(&scores[key][i * VEC_LANES]));
  }
  for (size_t key = 0; key < key_count; key++) {
    UNROLLED
    for (size_t i = 0; i < TILE_VECTORS; i++) {
      vec numerator = vec_exp2_negative((vec_load(&scores[key][i * VEC_LANES]) - maxima[i]) * LOG2_E);
      vec_store(&scores[key][i * VEC_LANES], numerator);
      sums[i] += numerator;
    }
  }
  UNROLLED
  for (size_t i = 0; i < TILE_VECTORS; i++)
    vec_store(inverse_sums + i * VEC_LANES, 1.0F / sums[i]);
}

static void zero_nan_queries(panel_row *scores, size_t key_count, panel_row inverse_sums) {
  for (size_t query = 0; query < PANEL_COLUMNS; query++) {
    if (!isnan(inverse_sums[query]))
      continue;
    inverse_sums[query] = 0;
    for (size_t key = 0; key < key_count; key++)
      scores[key][query] = 0;
  }
}

static void attend(const attention *head) {
  panel_row *queries = (panel_row *)head->scratch;
  panel_row *scores = queries + head->depth;
  panel_row *outputs = scores + head->key_count;
  panel_row scales, inverse_sums;
  for (size_t i = 0; i < PANEL_COLUMNS; i++)
    scales[i] = head->scale;
  panel_product score_product = {transpose_matrix(head->key), head->depth, *queries, scales, *scores};
  panel_product value_product = {transpose_matrix(head->value), head->key_count, *scores, inverse_sums,
                                 *outputs};
  for (size_t first = 0; first < head->query_count; first += PANEL_COLUMNS) {
    size_t count = size_min(PANEL_COLUMNS, head->query_count - first);
    copy_panel(transpose_matrix(get_submatrix(head->query, first, 0)), head->depth, count, queries);
    copy_panel(transpose_matrix(get_submatrix(head->mask, first, 0)), head->key_count, count, scores);
    add_scores(head->key_count, &score_product);
    exponentiate(scores, head->key_count, inverse_sums);
    if (head->zeroes_nan)
      zero_nan_queries(scores, head->key_count, inverse_sums);
    sum_values(head->value_depth, &value_product);
    KERNEL_TABLE(staging_kernels)
        .transpose(*outputs, PANEL_COLUMNS, head->value_depth, count,
                   head->output + first * head->output_stride, head->output_stride);
  }
}

const attention_kernels KERNEL_TABLE(attention_kernels) = {attend};
