/* Global Arrays: each rank works on the rows that the rank half way round holds.
 *
 *   mpicc global_arrays.c -lga-openmpi -larmci-openmpi ... && mpirun -np 2 ./a.out */
#include <ga.h>
#include <macdecls.h>
#include <mpi.h>
#include <stdio.h>

#define CHECK(condition) ((condition) ? (void)0 : GA_Error(#condition, __LINE__))

enum { ROWS = 100, COLUMNS = 300, TICKETS = 50 };
static double block[ROWS][COLUMNS];

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  GA_Initialize();
  int rank = GA_Nodeid(), ranks = GA_Nnodes(), other = (rank + ranks / 2) % ranks, width = COLUMNS;
  int array = NGA_Create(C_DBL, 2, (int[]){ranks * ROWS, COLUMNS}, "array", (int[]){ROWS, COLUMNS});
  int counter = NGA_Create(C_LONG, 1, (int[]){1}, "counter", NULL);
  int low[] = {other * ROWS, 0}, high[] = {other * ROWS + ROWS - 1, COLUMNS - 1};
  GA_Zero(counter);

  for (int i = 0; i < ROWS * COLUMNS; i++) block[i / COLUMNS][i % COLUMNS] = i + other;
  NGA_Put(array, low, high, block, &width);
  GA_Sync();
  /* Only the left half, so that it is strided. */
  NGA_Acc(array, low, (int[]){high[0], COLUMNS / 2 - 1}, block, &width, &(double){2});
  GA_Sync();
  NGA_Get(array, low, high, block, &width);
  for (int i = 0; i < ROWS * COLUMNS; i++)
    CHECK(block[i / COLUMNS][i % COLUMNS] == (i + other) * (i % COLUMNS < COLUMNS / 2 ? 3 : 1));

  long sum = 0, all = (long)ranks * TICKETS;
  for (int i = 0; i < TICKETS; i++) sum += NGA_Read_inc(counter, (int[]){0}, 1);
  GA_Lgop(&sum, 1, "+");
  CHECK(sum == all * (all - 1) / 2);

  GA_Destroy(counter);
  GA_Destroy(array);
  GA_Terminate();
  if (rank == 0) printf("%d ranks passed\n", ranks);
  return MPI_Finalize();
}
