/* Atomics, fences and the order of reads and writes.
 *
 *   cc atomics.c harness.c -lfabric -o atomics && ./atomics */
#include "harness.h"
#include <rdma/fi_atomic.h>

enum { KEY = 7, BULK_KEY = 8, LONG = 1 << 20, ROUNDS = 500 };
static union { uint64_t u64[512]; int16_t i16[4]; float f32[4]; double f64[4]; } cells;
static char bulk[LONG];

static struct fid_mr *expose(void *start, size_t len, uint64_t key, uint64_t access) {
  struct fid_mr *region;
  OK(fi_mr_reg(domain, start, len, access, 0, key, 0, &region, NULL));
  return region;
}

static uint64_t fetch(fi_addr_t from, uint64_t at, enum fi_op op, uint64_t operand) {
  struct operation operation = {0};
  uint64_t old;
  OK(fi_fetch_atomic(ep, &operand, 1, NULL, &old, NULL, from, at, KEY, FI_UINT64, op, &operation));
  CHECK(await(&operation)->flags == (FI_ATOMIC | FI_READ));
  return old;
}

static void each_operation(void) {
  static const struct { enum fi_op op; uint64_t result; } cases[] = {
      {FI_MIN, 10}, {FI_MAX, 12}, {FI_SUM, 22}, {FI_PROD, 120}, {FI_LOR, 1},          {FI_LAND, 1},
      {FI_BOR, 14}, {FI_BAND, 8}, {FI_LXOR, 0}, {FI_BXOR, 6},   {FI_ATOMIC_READ, 12}, {FI_ATOMIC_WRITE, 10}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    fetch(peer, 0, FI_ATOMIC_WRITE, 12);
    CHECK(fetch(peer, 0, cases[i].op, 10) == 12);
    CHECK(fetch(peer, 0, FI_ATOMIC_READ, 0) == cases[i].result);
  }
  static const struct { enum fi_op op; uint64_t compared, result; } swaps[] = {
      {FI_CSWAP, 12, 10},    {FI_CSWAP, 11, 12},    {FI_MSWAP, 3, 14},     {FI_CSWAP_NE, 11, 10},
      {FI_CSWAP_NE, 12, 12}, {FI_CSWAP_NE, 13, 10}, {FI_CSWAP_LE, 11, 10}, {FI_CSWAP_LE, 12, 10},
      {FI_CSWAP_LT, 11, 10}, {FI_CSWAP_LT, 12, 12}, {FI_CSWAP_GE, 13, 10}, {FI_CSWAP_GE, 12, 10},
      {FI_CSWAP_GT, 13, 10}, {FI_CSWAP_GT, 12, 12}, {FI_CSWAP_LT, 13, 12}, {FI_CSWAP_GT, 11, 12}};
  for (size_t i = 0; i < sizeof swaps / sizeof *swaps; i++) {
    struct operation swap = {0};
    uint64_t value = 10, old;
    fetch(peer, 0, FI_ATOMIC_WRITE, 12);
    OK(fi_compare_atomic(ep, &value, 1, NULL, &swaps[i].compared, NULL, &old, NULL, peer, 0, KEY, FI_UINT64,
                         swaps[i].op, &swap));
    await(&swap);
    CHECK(old == 12 && fetch(peer, 0, FI_ATOMIC_READ, 0) == swaps[i].result);
  }
}

static void types_and_vectors(void) {
  struct operation least = {0}, sum = {0};
  int16_t operands[] = {-5, 5, -1}, old[3];
  memcpy(cells.i16, (int16_t[]){1, 2, -3, 4}, sizeof cells.i16);
  cells.f64[1] = 0.5;
  barrier();
  struct fi_ioc values[] = {{operands, 1}, {operands + 1, 2}}, results[] = {{old + 1, 2}, {old, 1}};
  uint64_t reads = fi_cntr_read(fetched), writes = fi_cntr_read(written);
  OK(fi_fetch_atomicv(ep, values, NULL, 2, results, NULL, 2, peer, 0, KEY, FI_INT16, FI_MIN, &least));
  OK(fi_inject_atomic(ep, &(double){0.25}, 1, peer, 8, KEY, FI_DOUBLE, FI_SUM));
  OK(fi_atomic(ep, &(double){4}, 1, NULL, peer, 8, KEY, FI_DOUBLE, FI_PROD, &sum));
  CHECK(await(&least)->flags == (FI_ATOMIC | FI_READ) && await(&sum)->flags == (FI_ATOMIC | FI_WRITE));
  CHECK(old[1] == 1 && old[2] == 2 && old[0] == -3);
  CHECK(fi_cntr_read(fetched) == reads + 1 && fi_cntr_read(written) == writes + 2);
  barrier();
  CHECK(!memcmp(cells.i16, (int16_t[]){-5, 2, -3, 4}, sizeof cells.i16) && cells.f64[1] == 3);
}

/* The peer, the target's own endpoint and its processor all add to one cell. */
static void contention(void) {
  cells.u64[0] = 0;
  barrier();
  for (int round = 0; round < ROUNDS; round++) {
    OK(fi_inject_atomic(ep, &(uint64_t){1}, 1, peer, 0, KEY, FI_UINT64, FI_SUM));
    OK(fi_inject_atomic(ep, &(uint64_t){1}, 1, self, 0, KEY, FI_UINT64, FI_SUM));
    __atomic_fetch_add(cells.u64, 1, __ATOMIC_RELAXED);
  }
  fetch(peer, 0, FI_ATOMIC_READ, 0);
  barrier();
  CHECK(fetch(self, 0, FI_ATOMIC_READ, 0) == 3 * ROUNDS);
}

static int error_of(uint64_t at, uint64_t key) {
  struct operation operation = {0};
  OK(fi_atomic(ep, &(uint64_t){1}, 1, NULL, peer, at, key, FI_UINT64, FI_SUM, &operation));
  return await_nth(&operation, 0)->err;
}

static void refusals(void) {
  static const uint64_t zeros[513];
  struct fi_atomic_attr attr;
  size_t count;
  memset(&cells, 0, sizeof cells);
  struct fid_mr *read_only = expose(&cells, sizeof cells, 9, FI_REMOTE_READ);
  barrier();
  CHECK(error_of(0, 99) == FI_ENOKEY && error_of(0, 9) == FI_EACCES);
  CHECK(error_of(sizeof cells, KEY) == FI_EACCES && error_of(4, KEY) == FI_EINVAL);
  CHECK(fi_atomic(ep, zeros, 513, NULL, peer, 0, KEY, FI_UINT64, FI_SUM, NULL) == -FI_EMSGSIZE);
  CHECK(fi_atomic(ep, zeros, SIZE_MAX, NULL, peer, 0, KEY, FI_UINT64, FI_SUM, NULL) == -FI_EMSGSIZE);
  CHECK(fi_atomic(ep, NULL, 1, NULL, peer, 0, KEY, FI_UINT64, FI_SUM, NULL) == -FI_EINVAL);
  CHECK(fi_atomic(ep, zeros, 1, NULL, peer, 0, KEY, FI_DOUBLE, FI_BOR, NULL) == -FI_EOPNOTSUPP);
  CHECK(fi_atomicvalid(ep, FI_INT32, FI_SUM, &count) == 0 && count == 1024);
  CHECK(fi_atomicvalid(ep, FI_INT32, FI_ATOMIC_READ, &count) == -FI_EOPNOTSUPP);
  CHECK(fi_fetch_atomicvalid(ep, FI_LONG_DOUBLE, FI_SUM, &count) == -FI_EOPNOTSUPP);
  CHECK(fi_compare_atomicvalid(ep, FI_FLOAT, FI_MSWAP, &count) == -FI_EOPNOTSUPP);
  OK(fi_query_atomic(domain, FI_FLOAT, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
  CHECK(attr.size == 4 && attr.count == 1024);
  barrier();
  CHECK(!memcmp(&cells, zeros, sizeof cells));
  OK(fi_close(&read_only->fid));
}

static void write_bulk(struct fid_ep *from, void *bytes, size_t len, uint64_t flags, void *context) {
  struct iovec iov = {bytes, len};
  struct fi_rma_iov place = {LONG - len, len, BULK_KEY};
  struct fi_msg_rma message = {&iov, NULL, 1, peer, &place, 1, context, 0};
  OK(fi_writemsg(from, &message, flags | FI_COMPLETION));
}

/* A short write would overtake the long one before it, and be overwritten. */
static void fence_after_write(void) {
  struct operation first = {0}, second = {0};
  char *bytes = patterned(LONG, 1);
  write_bulk(ep, bytes, LONG, 0, &first);
  write_bulk(ep, "last", 5, FI_FENCE, &second);
  await(&second);
  CHECK(first.completions == 1);
  barrier();
  CHECK(has_pattern(bulk, LONG - 5, 1) && !strcmp(bulk + LONG - 5, "last"));
  free(bytes);
}

/* A long send is not complete until it is received. */
static void fence_after_send(void) {
  struct operation send = {0}, flag = {0};
  char *bytes = patterned(LONG, 2);
  memset(bulk, 0, LONG);
  barrier();
  if (rank == 0) {
    OK(fi_tsend(ep, bytes, LONG, NULL, peer, 2, &send));
    write_bulk(ep, "flag", 5, FI_FENCE, &flag);
    barrier();
    await(&flag);
    CHECK(send.completions == 1);
  } else {
    barrier();
    peek_until_found(&flag, 2, 0);
    fetch(peer, 0, FI_ATOMIC_READ, 0);
    CHECK(bulk[LONG - 5] == 0);
    receive_tagged(peer, 2, LONG);
  }
  barrier();
  CHECK(rank == 0 || !strcmp(bulk + LONG - 5, "flag"));
  free(bytes);
}

static void orders_when_asked_for(void) {
  struct fi_cq_entry entries[6];
  char *bytes = patterned(LONG, 3), *copy = malloc(LONG), tail[5];
  info->tx_attr->msg_order |= FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;
  struct lane lane = open_own_lane(NULL);
  write_bulk(lane.ep, bytes, LONG, 0, NULL);
  write_bulk(lane.ep, "over", 5, 0, NULL);
  OK(fi_read(lane.ep, tail, 5, NULL, peer, LONG - 5, BULK_KEY, NULL));
  OK(fi_read(lane.ep, copy, LONG, NULL, peer, 0, BULK_KEY, NULL));
  write_bulk(lane.ep, "late", 5, 0, NULL);
  for (int i = 0; i < 5; i++) CHECK(fi_cq_sread(lane.cq, entries, 1, NULL, -1) == 1);
  CHECK(!strcmp(tail, "over") && has_pattern(copy, LONG - 5, 3) && !strcmp(copy + LONG - 5, "over"));
  barrier();
  CHECK(!strcmp(bulk + LONG - 5, "late"));
  OK(fi_close(&lane.ep->fid));
  OK(fi_close(&lane.cq->fid));
  free(bytes);
  free(copy);
}

static void tests(void) {
  struct fi_info *hints = hints_for("tagwire", FI_TAGGED | FI_RMA | FI_ATOMIC | FI_FENCE, FI_AV_TABLE);
  OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
  fi_freeinfo(hints);
  open_all();
  struct fid_mr *regions[] = {expose(&cells, sizeof cells, KEY, FI_REMOTE_READ | FI_REMOTE_WRITE),
                              expose(bulk, LONG, BULK_KEY, FI_REMOTE_READ | FI_REMOTE_WRITE)};
  RUN(each_operation);
  RUN(types_and_vectors);
  RUN(contention);
  RUN(refusals);
  RUN(fence_after_write);
  RUN(fence_after_send);
  RUN(orders_when_asked_for);
  CHECK(stray.completions == 0);
  for (int i = 0; i < 2; i++) OK(fi_close(&regions[i]->fid));
  close_all();
}

int main(void) { run_pair(tests); }
