/* One-sided MPI. The leader makes one access at a time to the follower's window, and flushes it. */
#include <mpi.h>

#include "loops.h"

enum { FOLLOWER = 1 };

static MPI_Win window;
/* What the one word of the follower's window should hold. */
static uint64_t expected;

static void open_window(Shape it) {
  uint64_t *word;
  MUST(it.len == sizeof *word);
  MPI_Win_allocate(sizeof *word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &word, &window);
  *word = expected = 1;
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock_all(0, window);
}

static void get_and_check(void) {
  uint64_t word = 0;
  MPI_Get(&word, 1, MPI_UINT64_T, FOLLOWER, 0, 1, MPI_UINT64_T, window);
  MPI_Win_flush(FOLLOWER, window);
  MUST(word == expected);
}

static void close_window(Shape it) {
  if (it.leads) get_and_check();
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

/* Only the last is read back, but each flush waits for the target's answer. */
static void put(void) {
  expected++;
  MPI_Put(&expected, 1, MPI_UINT64_T, FOLLOWER, 0, 1, MPI_UINT64_T, window);
  MPI_Win_flush(FOLLOWER, window);
}

static void fetch_add(void) {
  uint64_t one = 1, old = 0;
  MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, FOLLOWER, 0, MPI_SUM, window);
  MPI_Win_flush(FOLLOWER, window);
  MUST(old == expected++);
}

/* The follower waits inside MPI, so that a library which needs its help has it. */
static long repeat(Shape it, long rounds, void (*access)(void)) {
  for (long round = 0; it.leads && round < rounds; round++) access();
  notify(it.leads);
  return rounds;
}

static long puts_in_turn(Shape it, long rounds) { return repeat(it, rounds, put); }

static long gets_in_turn(Shape it, long rounds) { return repeat(it, rounds, get_and_check); }

static long adds_in_turn(Shape it, long rounds) { return repeat(it, rounds, fetch_add); }

const Loop own_loops[] = {
    {"put", puts_in_turn, open_window, close_window},
    {"get", gets_in_turn, open_window, close_window},
    {"fetch-op", adds_in_turn, open_window, close_window},
    {0},
};
