/* MPI's collectives, as benches/examples/collectives.rs runs Tagwire's. A shape's length is that of
 * one rank's block. The ranks take turns as the root, so that no call can start before the last. */
#include <mpi.h>
#include <string.h>

#include "data.h"
#include "loops.h"

static char *outbox, *inbox;

static void allocate(Shape it) {
  size_t room = (2 * it.len / PAGE + 1) * PAGE;
  MUST(it.len % 8 == 0 && (outbox = aligned_alloc(PAGE, room)) && (inbox = aligned_alloc(PAGE, room)));
  memset(outbox, 0xff, room);
  memset(inbox, 0xff, room);
}

static void release(Shape it) {
  (void)it;
  free(outbox);
  free(inbox);
}

/* The number of the block that one rank has for another in this round. */
static uint64_t number(int from, int to) { return 4 * serial + 2 * from + to; }

static void barrier(Shape it, int rank, int root) {
  (void)it, (void)rank, (void)root;
  MPI_Barrier(MPI_COMM_WORLD);
}

static void broadcast(Shape it, int rank, int root) {
  if (rank == root) mark(outbox, it.len, it.step, serial);
  MPI_Bcast(rank == root ? outbox : inbox, it.len, MPI_BYTE, root, MPI_COMM_WORLD);
  if (rank != root) check(inbox, it.len, it.step, serial);
}

static void check_blocks(Shape it, int to) {
  for (int from = 0; from < 2; from++) check(inbox + from * it.len, it.len, it.step, number(from, to));
}

static void mark_blocks(Shape it, int from) {
  for (int to = 0; to < 2; to++) mark(outbox + to * it.len, it.len, it.step, number(from, to));
}

static void gather(Shape it, int rank, int root) {
  mark(outbox, it.len, it.step, number(rank, root));
  MPI_Gather(outbox, it.len, MPI_BYTE, inbox, it.len, MPI_BYTE, root, MPI_COMM_WORLD);
  if (rank == root) check_blocks(it, root);
}

static void scatter(Shape it, int rank, int root) {
  if (rank == root) mark_blocks(it, root);
  MPI_Scatter(outbox, it.len, MPI_BYTE, inbox, it.len, MPI_BYTE, root, MPI_COMM_WORLD);
  check(inbox, it.len, it.step, number(root, rank));
}

static void all_gather(Shape it, int rank, int root) {
  mark(outbox, it.len, it.step, number(rank, root));
  MPI_Allgather(outbox, it.len, MPI_BYTE, inbox, it.len, MPI_BYTE, MPI_COMM_WORLD);
  check_blocks(it, root);
}

static void all_to_all(Shape it, int rank, int root) {
  (void)root;
  mark_blocks(it, rank);
  MPI_Alltoall(outbox, it.len, MPI_BYTE, inbox, it.len, MPI_BYTE, MPI_COMM_WORLD);
  check_blocks(it, rank);
}

static void check_sum(Shape it) {
  for (size_t at = 0; at < it.len; at += it.step)
    MUST(*(uint64_t *)(outbox + at) == word_at(at, number(0, 0)) + word_at(at, number(1, 0)));
}

static void reduce(Shape it, int rank, int root) {
  mark(outbox, it.len, it.step, number(rank, 0));
  MPI_Reduce(rank == root ? MPI_IN_PLACE : outbox, outbox, it.len / 8, MPI_UINT64_T, MPI_SUM, root,
             MPI_COMM_WORLD);
  if (rank == root) check_sum(it);
}

static void all_reduce(Shape it, int rank, int root) {
  (void)root;
  mark(outbox, it.len, it.step, number(rank, 0));
  MPI_Allreduce(MPI_IN_PLACE, outbox, it.len / 8, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  check_sum(it);
}

#define COLLECTIVES(X) \
  X("barrier", barrier) X("broadcast", broadcast) X("gather", gather) X("scatter", scatter) \
  X("all-gather", all_gather) X("all-to-all", all_to_all) X("reduce", reduce) X("all-reduce", all_reduce)

#define DEFINE(name, call) \
  static long repeat_##call(Shape it, long rounds) { \
    for (long round = 0; round < 2 * rounds; round++, serial++) call(it, !it.leads, round % 2); \
    return 2 * rounds; \
  }
#define LIST(name, call) {name, repeat_##call, allocate, release},

COLLECTIVES(DEFINE)

const Loop own_loops[] = {COLLECTIVES(LIST){0}};
