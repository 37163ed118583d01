/* MPI's one-sided calls, on each kind of window. Each rank's target is the rank half way round.
 *
 *   mpicc windows.c -o windows && mpirun -np 2 ./windows [threads|puts|gets|adds]
 *
 * `threads` asks for MPI_THREAD_MULTIPLE, and leaves out the dynamic window, which Open MPI 4 cannot
 * then do between hosts. With the others it makes 300 calls of that kind alone, so that the
 * statistics can show them. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: rank %d: %s\n", __LINE__, rank, #condition), abort()))

enum { LONGS = 40000 };
static int rounds = 5, rank, ranks, target, origin;
static MPI_Win window;
static long *own, values[LONGS];
/* Where the target's memory starts in the window. */
static MPI_Aint base;

static MPI_Aint at(int index) { return base + index * sizeof(long); }

static void synchronize(void) {
  MPI_Win_flush_all(window);
  MPI_Win_sync(window);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_sync(window);
}

static void put_all(void) {
  for (int i = 0; i < LONGS; i++) values[i] = rank * LONGS + i;
  for (int i = 0; i < rounds; i++) MPI_Put(&values[i], 1, MPI_LONG, target, at(i), 1, MPI_LONG, window);
  MPI_Put(values + rounds, LONGS - rounds, MPI_LONG, target, at(rounds), LONGS - rounds, MPI_LONG, window);
  synchronize();
  for (int i = 0; i < LONGS; i++) CHECK(own[i] == origin * LONGS + i);
}

static void get_all(void) {
  for (int i = 0; i < LONGS; i++) own[i] = -rank * LONGS - i;
  synchronize();
  for (int i = 0; i < rounds; i++) MPI_Get(&values[i], 1, MPI_LONG, target, at(i), 1, MPI_LONG, window);
  MPI_Get(values + rounds, LONGS - rounds, MPI_LONG, target, at(rounds), LONGS - rounds, MPI_LONG, window);
  synchronize();
  for (int i = 0; i < LONGS; i++) CHECK(values[i] == -target * LONGS - i);
}

static void add_all(void) {
  long one = 1, old, expected = rounds, next = -1;
  own[0] = 0;
  synchronize();
  for (int i = 0; i < rounds; i++) {
    MPI_Fetch_and_op(&one, &old, MPI_LONG, target, at(0), MPI_SUM, window);
    MPI_Win_flush(target, window);
    CHECK(old == i);
  }
  MPI_Compare_and_swap(&next, &expected, &old, MPI_LONG, target, at(0), window);
  synchronize();
  CHECK(old == rounds && own[0] == -1);
}

static void exercise(const char *only) {
  MPI_Win_lock_all(0, window);
  if (!only || !strcmp(only, "puts")) put_all();
  if (!only || !strcmp(only, "gets")) get_all();
  if (!only || !strcmp(only, "adds")) add_all();
  MPI_Win_unlock_all(window);
  MPI_Barrier(MPI_COMM_WORLD);
}

/* All ranks change one rank's cells, under a fence and then under a lock. */
static void contend(void) {
  long ones[] = {1, 1}, count;
  own[0] = own[1] = 0;
  MPI_Win_fence(0, window);
  MPI_Accumulate(ones, 2, MPI_LONG, 0, 0, 2, MPI_LONG, MPI_SUM, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
  MPI_Get(&count, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
  MPI_Win_flush(0, window);
  count++;
  MPI_Put(&count, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
  MPI_Win_unlock(0, window);
  MPI_Barrier(MPI_COMM_WORLD);
  CHECK(rank != 0 || (own[0] == 2 * ranks && own[1] == ranks));
}

int main(int argc, char **argv) {
  static long memory[LONGS];
  int has_threads = argv[1] && !strcmp(argv[1], "threads"), level;
  MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
  CHECK(!has_threads || level == MPI_THREAD_MULTIPLE);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const char *only = has_threads ? NULL : argv[1];
  if (only) rounds = 300;
  target = (rank + ranks / 2) % ranks;
  origin = (rank + ranks - ranks / 2) % ranks;

  MPI_Win_create(own = memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  exercise(only);
  if (!only) {
    contend();
    MPI_Win_free(&window);

    MPI_Win_allocate(sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
    exercise(NULL);
    contend();
  }
  if (!argv[1]) {
    MPI_Win_free(&window);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, own = memory, sizeof memory);
    MPI_Get_address(memory, &base);
    MPI_Sendrecv_replace(&base, 1, MPI_AINT, origin, 0, target, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    exercise(NULL);
    MPI_Win_detach(window, memory);
  }
  MPI_Win_free(&window);
  if (rank == 0) printf("%d ranks passed\n", ranks);
  return MPI_Finalize();
}
