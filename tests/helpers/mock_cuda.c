/* The part of the mock driver that is too slow in Python, or that must be a library. */
#include <stdlib.h>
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
