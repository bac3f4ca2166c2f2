/* The maximum is separable: down the taps into padded lines, then across all of those as one array. A last
 * pass selects the columns of the outputs. */
#include "kernel/byte_pool.h"

#include <string.h>

#include "kernel/bytes.h"

static size_t get_margin(const sliding_axis *x) {
  return (x->taps - 1) * x->dilation;
}

static size_t get_line_stride(const sliding_axis *x) {
  return size_max(x->padding + x->inputs, (x->outputs - 1) * x->stride + get_margin(x) + 1);
}

size_t pool_get_scratch_bytes(const sliding_window *window) {
  return 2 * window->y.outputs * get_line_stride(&window->x);
}

void pool_byte_planes(instruction_set isa, const sliding_window *window, const uint8_t *input,
                      uint8_t *output, size_t planes, uint8_t *scratch) {
  const byte_kernels *kernels = get_byte_kernels(isa);
  const sliding_axis *y = &window->y;
  const sliding_axis *x = &window->x;
  size_t line_stride = get_line_stride(x);
  size_t size = y->outputs * line_stride;
  memset(scratch, 0, size);
  for (size_t plane = 0; plane < planes; plane++, input += y->inputs * x->inputs) {
    for (size_t row = 0; row < y->outputs; row++) {
      index_range taps = get_valid_range(y, (uint64_t)row * y->stride, y->dilation, y->taps);
      if (taps.first < taps.end)
        kernels->take_maxima(input + (row * y->stride + taps.first * y->dilation - y->padding) * x->inputs,
                             taps.end - taps.first, y->dilation * x->inputs, x->inputs,
                             scratch + row * line_stride + x->padding);
    }
    kernels->take_maxima(scratch, x->taps, x->dilation, size - get_margin(x), scratch + size);
    kernels->copy_planes(&(plane_copy){.source = scratch + size,
                                       .source_strides.line = line_stride,
                                       .source_step = x->stride,
                                       .target = output + plane * y->outputs * x->outputs,
                                       .target_strides.line = x->outputs,
                                       .planes = 1,
                                       .lines = y->outputs,
                                       .width = x->outputs});
  }
}
