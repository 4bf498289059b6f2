/* A simulator of the device in device.py, which counts cycles.

   The core issues one instruction at a time, and waits for the matrix and vector units. Only the DMA
   runs beside it. The core's own loops and arithmetic are not counted.

   A transfer moves its data as late as it may: at the wait that covers it. Until then its
   destination holds NaN. So a missing wait, or a buffer that is reused too soon, spoils the result. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum {
  TILE = 16,
  ISSUE_CYCLES = 1,
  MATRIX_CYCLES = 16,   /* 256 multiply-adds in each. */
  CLEAR_CYCLES = 2,
  VECTOR_CYCLES = 2,    /* For up to 128 lanes. */
  FUNCTION_CYCLES = 8,  /* A division, an exponential, or a reduction across the lanes. */
  DMA_LATENCY = 200,
  DMA_BYTES = 32,       /* In a cycle. Elements that lie apart go one in a cycle. */
  ROUTES = 16,
};

enum { ADD, SUBTRACT, MULTIPLY, MAXIMUM, MINIMUM, SECOND, DIVIDE, EXP, RSQRT, SIGMOID, TANH };

struct { int64_t total, matrix, vector, dma, stalled; } npu_cycles;

static void spend(int64_t *unit, int64_t cycles) {
  *unit += cycles;
  npu_cycles.total += cycles;
}

/* The DMA. */

struct span { int64_t before, count, after, source_step, step; };
struct transfer { float *to; const float *from; float pad; struct span rows, columns; int64_t end; };

static struct queue { struct transfer *items; int64_t first, last, room; } queues[ROUTES];
static int64_t dma_is_free_at;

static int64_t extent(struct span s) { return s.before + s.count + s.after; }

static void write_box(const struct transfer *t, int has_arrived) {
  for (int64_t i = -t->rows.before; i < t->rows.count + t->rows.after; ++i)
    for (int64_t j = -t->columns.before; j < t->columns.count + t->columns.after; ++j) {
      int is_real = 0 <= i && i < t->rows.count && 0 <= j && j < t->columns.count;
      float *to = t->to + (i + t->rows.before) * t->rows.step + (j + t->columns.before) * t->columns.step;
      if (!has_arrived) *to = NAN;
      else *to = is_real ? t->from[i * t->rows.source_step + j * t->columns.source_step] : t->pad;
    }
}

void npu_issue(int32_t route, float *to, const float *from, float pad,
               int64_t top, int64_t rows, int64_t bottom, int64_t source_row, int64_t row,
               int64_t left, int64_t columns, int64_t right, int64_t source_step, int64_t step) {
  struct transfer t = {to, from, pad, {top, rows, bottom, source_row, row},
                       {left, columns, right, source_step, step}, 0};
  int64_t width = extent(t.columns), is_dense = source_step == 1 && step == 1;
  int64_t cycles = extent(t.rows) * (is_dense ? (4 * width + DMA_BYTES - 1) / DMA_BYTES : width);
  npu_cycles.total += ISSUE_CYCLES;
  if (dma_is_free_at < npu_cycles.total) dma_is_free_at = npu_cycles.total;
  dma_is_free_at += cycles;
  npu_cycles.dma += cycles;
  t.end = dma_is_free_at + DMA_LATENCY;
  write_box(&t, 0);

  struct queue *q = &queues[route];
  if (q->last == q->room) {
    q->room = 2 * q->room + 64;
    if (!(q->items = realloc(q->items, q->room * sizeof t))) abort();
  }
  q->items[q->last++] = t;
}

/* Returns once all but the latest `pending` transfers of the route have ended. */
void npu_wait(int32_t route, int64_t pending) {
  struct queue *q = &queues[route];
  for (; q->first < q->last - pending; ++q->first) {
    struct transfer *t = &q->items[q->first];
    if (t->end > npu_cycles.total) spend(&npu_cycles.stalled, t->end - npu_cycles.total);
    write_box(t, 1);
  }
  if (q->first == q->last) q->first = q->last = 0;
}

/* Zeroes the counts, and drops the transfers that nothing waited for. Returns their number. */
int64_t npu_reset(void) {
  int64_t dropped = 0;
  for (struct queue *q = queues; q < queues + ROUTES; ++q) {
    dropped += q->last - q->first;
    q->first = q->last = 0;
  }
  npu_cycles.total = npu_cycles.matrix = npu_cycles.vector = npu_cycles.dma = 0;
  npu_cycles.stalled = dma_is_free_at = 0;
  return dropped;
}

/* The matrix unit. */

void npu_clear(float *c, int64_t c_row) {
  npu_cycles.total += CLEAR_CYCLES;
  for (int i = 0; i < TILE; ++i)
    for (int j = 0; j < TILE; ++j) c[i * c_row + j] = 0;
}

void npu_mma(float *restrict c, int64_t c_row, const float *a, int64_t a_row, const float *b,
             int64_t b_row) {
  spend(&npu_cycles.matrix, MATRIX_CYCLES);
  for (int i = 0; i < TILE; ++i)
    for (int k = 0; k < TILE; ++k)
      for (int j = 0; j < TILE; ++j) c[i * c_row + j] += a[i * a_row + k] * b[k * b_row + j];
}

/* The vector unit. Its mask keeps the first `lanes`. */

static float operate(int32_t operation, float a, float b) {
  switch (operation) {
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case MAXIMUM: return a > b || a != a ? a : b;
    case MINIMUM: return a < b || a != a ? a : b;
    case DIVIDE: return a / b;
    case EXP: return expf(a);
    case RSQRT: return 1 / sqrtf(a);
    case SIGMOID: return 1 / (1 + expf(-a));
    case TANH: return tanhf(a);
    default: return b;
  }
}

void npu_vector(int32_t operation, int64_t lanes, float *to, const float *a, const float *b) {
  spend(&npu_cycles.vector, operation < DIVIDE ? VECTOR_CYCLES : FUNCTION_CYCLES);
  for (int64_t i = 0; i < lanes; ++i) to[i] = operate(operation, a[i], b[i]);
}

void npu_vector_scalar(int32_t operation, int64_t lanes, float *to, const float *a, float b) {
  spend(&npu_cycles.vector, operation < DIVIDE ? VECTOR_CYCLES : FUNCTION_CYCLES);
  for (int64_t i = 0; i < lanes; ++i) to[i] = operate(operation, a[i], b);
}

void npu_reduce(int32_t operation, int64_t lanes, float *total, const float *a) {
  spend(&npu_cycles.vector, FUNCTION_CYCLES);
  for (int64_t i = 0; i < lanes; ++i) *total = operate(operation, *total, a[i]);
}
