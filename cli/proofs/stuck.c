/* Rank 1 waits for ever, for a tag that rank 0 does not send. */
#include <mpi.h>

int main(int count, char **arguments) {
  int rank;
  double row[8] = {0};
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) MPI_Send(row, 8, MPI_DOUBLE, 1, 41, MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(row, 8, MPI_DOUBLE, 0, 42, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
