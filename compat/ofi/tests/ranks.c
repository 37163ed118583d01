/* An MPI program for any number of ranks and any MPI library.
 *
 *   ranks            Every pair exchanges every size; then probes, a collective and synchronous sends.
 *   ranks brief      The same with one size for each path, for a machine that is emulated.
 *   ranks threads    The same from several threads at once, each on a communicator of its own.
 *   ranks kill       The last rank is killed while the others wait for it.
 *   ranks outlive    The last rank is killed while the others only poll, for three seconds. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                   \
  if (!(condition)) {                                                      \
    fprintf(stderr, "line %d: rank %d: %s\n", __LINE__, rank, #condition); \
    MPI_Abort(MPI_COMM_WORLD, 1);                                          \
  }

enum { THREADS = 3, MOST = 150000 };
static int rank, size, is_brief;

static void exchange(MPI_Comm world, int distance, int count, int *out, int *in) {
  int to = (rank + distance) % size, from = (rank + size - distance) % size, found;
  MPI_Request send;
  MPI_Message message;
  MPI_Status status;
  for (int i = 0; i < count; i++) out[i] = i * 31 + rank + count;
  /* Not both at once: Open MPI 4.1 never answers a synchronous send that a matched probe took. */
  if (count % 2) {
    MPI_Isend(out, count, MPI_INT, to, distance, world, &send);
    MPI_Mprobe(MPI_ANY_SOURCE, distance, world, &message, &status);
    MPI_Mrecv(in, MOST, MPI_INT, &message, &status);
  } else {
    MPI_Issend(out, count, MPI_INT, to, distance, world, &send);
    MPI_Recv(in, MOST, MPI_INT, from, distance, world, &status);
  }
  MPI_Wait(&send, MPI_STATUS_IGNORE);
  MPI_Get_count(&status, MPI_INT, &found);
  CHECK(found == count && status.MPI_SOURCE == from);
  for (int i = 0; i < count; i++) CHECK(in[i] == i * 31 + from + count);
}

static void *work(void *communicator) {
  static const int counts[] = {0, 1, 2, 255, 1000, 4001, 16384, 16385, MOST};
  MPI_Comm world = *(MPI_Comm *)communicator;
  int *out = malloc(MOST * sizeof *out), *in = malloc(MOST * sizeof *in), sum;
  for (int distance = 0; distance < size; distance++)
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
      if (!is_brief || i % 3 == 1) exchange(world, distance, counts[i], out, in);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, world);
  CHECK(sum == size * (size - 1) / 2);
  free(out);
  free(in);
  return NULL;
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  int threads = strcmp(mode, "threads") ? 1 : THREADS, level;
  is_brief = !strcmp(mode, "brief");
  MPI_Init_thread(&argc, &argv, threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  CHECK(threads == 1 || level == MPI_THREAD_MULTIPLE);

  MPI_Comm worlds[THREADS];
  pthread_t others[THREADS];
  for (int i = 0; i < threads; i++) MPI_Comm_dup(MPI_COMM_WORLD, &worlds[i]);
  for (int i = 1; i < threads; i++) CHECK(pthread_create(&others[i], NULL, work, &worlds[i]) == 0);
  work(&worlds[0]);
  for (int i = 1; i < threads; i++) pthread_join(others[i], NULL);
  for (int i = 0; i < threads; i++) MPI_Comm_free(&worlds[i]);

  int outlives = !strcmp(mode, "outlive");
  if (outlives || !strcmp(mode, "kill")) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) {
      puts("killing the last rank");
      fflush(stdout);
      raise(SIGKILL);
    }
    for (double end = MPI_Wtime() + 3 * outlives; MPI_Wtime() < end; usleep(10))
      CHECK(MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &level, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    CHECK(MPI_Recv(&level, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    /* Said here, as the launcher can lose the library's own message. */
    printf("rank %d heard of the death\n", rank);
    fflush(stdout);
    _Exit(1);
  }
  if (rank == 0) printf("%d ranks passed\n", size);
  MPI_Finalize();
}
