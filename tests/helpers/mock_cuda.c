/* The part of the mock driver that is too slow in Python, or that must be a library. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

/* The bindings find every function through this one. */
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **out, int version, long flags, int *status) {
  *out = find(name);
  return 0;
}

/* A block's threads are coroutines, which take turns from one meeting to the next. */
enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };
static ucontext_t host, threads[MOST_THREADS];
static char has_ended[MOST_THREADS], *stacks;
static unsigned offers[2][MOST_THREADS], meetings, me, block, *extents;
static void (*kernel)(void *), *parameters;

unsigned char dynamic_shared[1 << 16] __attribute__((aligned(16)));

unsigned tid_x(void) { return me % extents[3]; }
unsigned tid_y(void) { return me / extents[3] % extents[4]; }
unsigned tid_z(void) { return me / extents[3] / extents[4]; }
unsigned ctaid_x(void) { return block % extents[0]; }
unsigned ctaid_y(void) { return block / extents[0] % extents[1]; }
unsigned ctaid_z(void) { return block / extents[0] / extents[1]; }

void barrier(void) { swapcontext(&threads[me], &host); }

unsigned shuffle(unsigned mask, unsigned word, unsigned distance, unsigned last) {
  unsigned *words = offers[meetings % 2];
  words[me] = word;
  barrier();
  return words[me ^ (distance & last)];
}

/* The rest is what the PTX manual says of its matrix instructions, apart from tenloom's records. */
typedef uint64_t Operands[10];
static Operands operands[2][MOST_THREADS];

static double element(const char *type, unsigned word, int n) {
  if (strstr(type, "8")) return type[0] == 's' ? (int8_t)(word >> 8 * n) : (uint8_t)(word >> 8 * n);
  unsigned bits = word >> 16 * n & 0xffff, width = type[0] == 'b' ? 7 : 10;
  int exponent = (bits & 0x7fff) >> width, most = 0x7fff >> width, part = bits % (1 << width);
  double size = ldexp(exponent ? part + (1 << width) : part, exponent + !exponent - most / 2 - width);
  return (bits >> 15 ? -1 : 1) * (exponent < most ? size : part ? NAN : INFINITY);
}

/* A lane's operands are its four words of A, its two of B, and its four totals. */
static void multiply(const char *text, Operands *warp, unsigned lane, unsigned *results) {
  char total[8], a[8], b[8];
  sscanf(strstr(text, "row.col."), "row.col.%[^.].%[^.].%[^.]", total, a, b);
  int run = strstr(text, "k32") ? 4 : 2;
  for (int i = 0; i < 4; ++i) {
    int row = lane / 4 + 8 * (i >= 2), column = lane % 4 * 2 + i % 2;
    union { float f; int32_t s; uint32_t u; } c = {.u = warp[lane][6 + i]};
    double sum = total[0] == 'f' ? (double)c.f : (double)c.s;
    for (int k = 0; k < 8 * run; ++k) {
      int half = k / (4 * run), member = k / run % 4;
      sum += element(a, warp[row % 8 * 4 + member][row / 8 + 2 * half], k % run) *
             element(b, warp[column * 4 + member][4 + half], k % run);
    }
    if (total[0] == 'f') c.f = sum;
    else c.u = (int64_t)sum;
    results[i] = c.u;
  }
}

static void load_matrices(const char *text, Operands *warp, unsigned lane, uint16_t *results) {
  for (int i = 0; i < 8; ++i) {
    int row = lane / 4, column = lane % 4 * 2 + i % 2, is_turned = !!strstr(text, ".trans");
    uint16_t *start = (uint16_t *)warp[i / 2 * 8 + (is_turned ? column : row)][0];
    results[i] = start[is_turned ? row : column];
  }
}

void instruction(const char *text, Operands own, void *results) {
  if (strstr(text, "shared.global")) {
    memset((void *)own[0], 0, atoi(strrchr(text, ']') + 2));
    memcpy((void *)own[0], (void *)own[1], (uint32_t)own[2]);
  } else if (strstr(text, ".sync")) {
    Operands *all = operands[meetings % 2];
    memcpy(all[me], own, sizeof(Operands));
    barrier();
    if (strstr(text, "mma")) multiply(text, all + me / 32 * 32, me % 32, results);
    else load_matrices(text, all + me / 32 * 32, me % 32, results);
  }
}

static void run_thread(void) {
  kernel(parameters);
  has_ended[me] = 1;
}

static void run_block(unsigned count) {
  for (me = 0; me < count; ++me) {
    getcontext(&threads[me]);
    threads[me].uc_stack = (stack_t){.ss_sp = stacks + me * STACK_BYTES, .ss_size = STACK_BYTES};
    threads[me].uc_link = &host;
    makecontext(&threads[me], run_thread, 0);
    has_ended[me] = 0;
  }
  for (int is_running = 1; is_running; ++meetings)
    for (is_running = me = 0; me < count; ++me)
      if (!has_ended[me]) is_running = 1, swapcontext(&host, &threads[me]);
}

/* `geometry` has the extents of the grid, and then those of a block. */
void launch(void (*entry)(void *), void *given, unsigned *geometry, int ever_meet) {
  unsigned count = geometry[3] * geometry[4] * geometry[5];
  kernel = entry, parameters = given, extents = geometry;
  if (!stacks) stacks = malloc(MOST_THREADS * STACK_BYTES);
  for (block = 0; block < geometry[0] * geometry[1] * geometry[2]; ++block)
    if (ever_meet) run_block(count);
    else for (me = 0; me < count; ++me) kernel(parameters);
}
