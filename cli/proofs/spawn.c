/* The ranks spawn two more, on the host that the argument names, and all add up their numbers. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
  MPI_Comm others, all;
  int rank, size, sum;
  char host[64];
  MPI_Init(&count, &arguments);
  MPI_Comm_get_parent(&others);
  int is_child = others != MPI_COMM_NULL;
  if (!is_child) {
    MPI_Info place;
    MPI_Info_create(&place);
    if (count > 1) MPI_Info_set(place, "host", arguments[1]);
    MPI_Comm_spawn(arguments[0], MPI_ARGV_NULL, 2, place, 0, MPI_COMM_WORLD, &others, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&place);
  }
  MPI_Intercomm_merge(others, is_child, &all);
  MPI_Comm_rank(all, &rank);
  MPI_Comm_size(all, &size);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, all);
  gethostname(host, sizeof host);
  printf("%s on %s: %d ranks, sum %d\n", is_child ? "child" : "parent", host, size, sum);
  fflush(stdout);
  MPI_Comm_free(&all);
  MPI_Comm_disconnect(&others);
  return MPI_Finalize();
}
