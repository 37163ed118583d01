/* What the tagwire provider offers beyond `transfers.c`, and how it fails.
 *
 *   cc features.c harness.c -lfabric -o features && ./features [--huge]
 *
 * --huge adds a message of more than 4 GiB. Both of its buffers map the same few pages over and
 * over, so it needs little memory. */
#define _GNU_SOURCE
#include "harness.h"
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SHORT = 48, LONG = 1 << 20 };
static const uint64_t DATA = 0xfedcba9876543210;
static bool is_huge;

static struct lane open_lane(enum fi_cq_format format, enum fi_wait_obj wait, uint64_t flags) {
  struct lane lane;
  struct fi_cq_attr attr = {.format = format, .wait_obj = wait};
  OK(fi_cq_open(domain, &attr, &lane.cq, NULL));
  OK(fi_endpoint(domain, info, &lane.ep, NULL));
  CHECK(fi_enable(lane.ep) == -FI_ENOAV);
  OK(fi_ep_bind(lane.ep, &av->fid, 0));
  CHECK(fi_enable(lane.ep) == -FI_ENOCQ);
  OK(fi_ep_bind(lane.ep, &lane.cq->fid, FI_TRANSMIT | FI_RECV | flags));
  CHECK(fi_tinject(lane.ep, "", 0, peer, 0) == -FI_EOPBADSTATE);
  OK(fi_enable(lane.ep));
  lane.peer = meet(lane.ep);
  barrier();
  return lane;
}

static void close_lane(struct lane lane) {
  barrier();
  CHECK(fi_close(&lane.cq->fid) == -FI_EBUSY);
  OK(fi_close(&lane.ep->fid));
  OK(fi_close(&lane.cq->fid));
  OK(fi_av_remove(av, &lane.peer, 1, 0));
}

/* Each format fills its own entry and no more, and names the endpoint that sent. */
static void formats_and_sources(void) {
  static const size_t words[] = {[FI_CQ_FORMAT_CONTEXT] = 1, 3, 5, 6};
  for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
    struct lane lane = open_lane(format, FI_WAIT_UNSPEC, 0);
    char buffer[SHORT];
    uint64_t entry[7] = {0}, expected[7] = {7, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, 5, 0, DATA, 9};
    fi_addr_t source;
    memset(expected + words[format], 0, (7 - words[format]) * sizeof *expected);
    OK(fi_trecv(lane.ep, buffer, SHORT, NULL, lane.peer, 9, 0, (void *)7));
    OK(fi_tinject(ep, "wrong", 5, lane.peer, 9));
    OK(fi_tinjectdata(lane.ep, "right", 5, DATA, lane.peer, 9));
    CHECK(fi_cq_sreadfrom(lane.cq, entry, 1, &source, NULL, -1) == 1 && source == lane.peer);
    CHECK(!memcmp(entry, expected, sizeof entry) && !memcmp(buffer, "right", 5));
    OK(fi_trecv(lane.ep, buffer, SHORT, NULL, FI_ADDR_UNSPEC, 9, 0, buffer));
    CHECK(fi_cq_sreadfrom(lane.cq, entry, 1, &source, NULL, -1) == 1 && source == peer);
    close_lane(lane);
  }
}

static void vectors(void) {
  struct operation operation = {0};
  char *bytes = patterned(LONG, rank);
  struct iovec even[] = {{bytes, LONG / 2}, {NULL, 0}, {bytes + LONG / 2, LONG / 2}};
  struct iovec uneven[] = {{bytes, 3}, {bytes + 3, LONG - 3}};
  if (rank == 0) OK(fi_sendv(ep, even, NULL, 3, peer, &operation));
  else OK(fi_recvv(ep, uneven, NULL, 2, FI_ADDR_UNSPEC, &operation));
  CHECK((await(&operation)->flags & FI_MSG) && has_pattern(bytes, LONG, 0));
  free(bytes);
}

static void truncation_and_cancel(void) {
  if (rank == 0) return send_tagged(peer, 1, LONG);
  struct operation cut = {0}, cancelled = {0};
  char buffer[SHORT];
  post_tagged(&cancelled, buffer, SHORT, FI_ADDR_UNSPEC, 2, 0, 0);
  post_tagged(&cut, buffer, SHORT, FI_ADDR_UNSPEC, 1, 0, 0);
  struct fi_cq_err_entry *entry = await_nth(&cut, 0);
  CHECK(entry->err == FI_ETRUNC && entry->len == SHORT && entry->olen == LONG - SHORT);
  CHECK(strstr(fi_cq_strerror(cq, entry->prov_errno, entry->err_data, NULL, 0), "1048576 bytes"));
  CHECK(has_pattern(buffer, SHORT, 1));
  OK(fi_cancel(&ep->fid, &cancelled));
  CHECK(await_nth(&cancelled, 0)->err == FI_ECANCELED && fi_cntr_readerr(received) == 2);
}

static void discard(void) {
  if (rank == 0) {
    send_tagged(peer, 3, LONG);
    return send_tagged(peer, 4, LONG);
  }
  struct operation operation = {0};
  peek_until_found(&operation, 3, FI_DISCARD);
  peek_until_found(&operation, 4, FI_CLAIM);
  post_tagged(&operation, NULL, 0, FI_ADDR_UNSPEC, 4, 0, FI_CLAIM | FI_DISCARD);
  CHECK(await(&operation)->tag == 4 && !is_waiting(3) && !is_waiting(4));
}

/* Only the send that asks is reported, once the peer has it, and its buffer is free at once. */
static void selective_completion(void) {
  struct lane lane = open_lane(FI_CQ_FORMAT_CONTEXT, FI_WAIT_UNSPEC, FI_SELECTIVE_COMPLETION);
  struct operation receives[2] = {0};
  char buffer[] = "kept";
  struct fi_cq_entry entries[2];
  struct iovec iov = {buffer, sizeof buffer};
  struct fi_msg_tagged message = {.msg_iov = &iov, .iov_count = 1, .addr = peer, .tag = 5, .context = &iov};
  OK(fi_tsend(lane.ep, NULL, 0, NULL, peer, 5, buffer));
  OK(fi_tsendmsg(lane.ep, &message, FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE));
  strcpy(buffer, "lost");
  CHECK(fi_cq_sread(lane.cq, entries, 2, NULL, -1) == 1 && entries[0].op_context == &iov);
  for (int i = 0; i < 2; i++) post_tagged(&receives[i], buffer, sizeof buffer, lane.peer, 5, 0, 0);
  CHECK(await(&receives[0])->len == 0 && await(&receives[1])->len == 5 && !strcmp(buffer, "kept"));
  close_lane(lane);
}

/* A write's data goes to the queue of the endpoint that it was sent to. */
static void remote_data_and_rights(void) {
  struct lane lane = open_lane(FI_CQ_FORMAT_DATA, FI_WAIT_UNSPEC, 0);
  char memory[8] = {0}, buffer[8];
  struct fid_mr *region, *twin;
  struct fi_cq_data_entry entry;
  struct operation read = {0}, beyond = {0}, unknown = {0};
  OK(fi_mr_reg(domain, memory, sizeof memory, FI_REMOTE_WRITE, 0, 6, 0, &region, NULL));
  CHECK(fi_mr_reg(domain, buffer, sizeof buffer, FI_REMOTE_READ, 0, 6, 0, &twin, NULL) == -FI_ENOKEY);
  barrier();
  OK(fi_inject_writedata(ep, "abc", 3, DATA, lane.peer, 1, 6));
  CHECK(fi_cq_sread(lane.cq, &entry, 1, NULL, -1) == 1 && entry.data == DATA);
  CHECK(entry.flags == (FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && !strcmp(memory + 1, "abc"));
  OK(fi_read(ep, buffer, 8, NULL, peer, 0, 6, &read));
  OK(fi_write(ep, buffer, 8, NULL, peer, 1, 6, &beyond));
  OK(fi_write(ep, buffer, 8, NULL, peer, 0, 7, &unknown));
  CHECK(await_nth(&read, 0)->err == FI_EACCES && await_nth(&beyond, 0)->err == FI_EACCES);
  CHECK(await_nth(&unknown, 0)->err == FI_ENOKEY);
  close_lane(lane);
  OK(fi_close(&region->fid));
}

/* A write is counted by its region and by its endpoint, and names the endpoint that made it. */
static void remote_source_and_counters(void) {
  struct fid_cntr *of_region = open_counter(), *of_endpoint = open_counter();
  struct lane lane;
  struct fid_mr *region;
  struct fi_cq_data_entry entry;
  fi_addr_t source;
  char memory[4] = {0};
  OK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_DATA}, &lane.cq, NULL));
  OK(fi_endpoint(domain, info, &lane.ep, NULL));
  OK(fi_ep_bind(lane.ep, &av->fid, 0));
  OK(fi_ep_bind(lane.ep, &lane.cq->fid, FI_TRANSMIT | FI_RECV));
  OK(fi_ep_bind(lane.ep, &of_endpoint->fid, FI_REMOTE_WRITE));
  OK(fi_enable(lane.ep));
  OK(fi_mr_reg(domain, memory, sizeof memory, FI_REMOTE_WRITE, 0, 11, FI_RMA_EVENT, &region, NULL));
  OK(fi_mr_bind(region, &of_region->fid, FI_REMOTE_WRITE));
  lane.peer = meet(lane.ep);
  struct { struct fid_ep *from; fi_addr_t known_as; } writers[] = {{lane.ep, lane.peer}, {ep, peer}};
  for (uint64_t i = 0; i < 2; i++) {
    OK(fi_inject_writedata(writers[i].from, "abc", 3, i, lane.peer, 0, 11));
    CHECK(fi_cq_sreadfrom(lane.cq, &entry, 1, &source, NULL, -1) == 1 && source == writers[i].known_as);
    CHECK(entry.data == i && entry.len == 3 && !entry.op_context);
  }
  CHECK(fi_cntr_read(of_region) == 2 && fi_cntr_read(of_endpoint) == 2);
  close_lane(lane);
  OK(fi_close(&region->fid));
  OK(fi_close(&of_region->fid));
  OK(fi_close(&of_endpoint->fid));
}

static void send_at_level(struct operation *send, void *bytes, size_t len, uint64_t tag, uint64_t level) {
  struct iovec iov = {bytes, len};
  struct fi_msg_tagged message = {.msg_iov = &iov, .iov_count = 1, .addr = peer, .tag = tag, .context = send};
  OK(fi_tsendmsg(ep, &message, FI_COMPLETION | level));
}

static void completion_levels(void) {
  static const size_t sizes[] = {SHORT, 30000, 65537, LONG};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    struct operation delivered = {0}, matched = {0}, behind = {0};
    size_t len = sizes[i];
    char *bytes = patterned(len, rank), token = 0;
    if (rank == 0) {
      barrier();
      send_at_level(&delivered, bytes, len, 12, FI_DELIVERY_COMPLETE);
      await(&delivered);
      barrier();
      /* The second has come and been answered, while the first still has no receive. */
      send_at_level(&matched, bytes, len, 0, FI_MATCH_COMPLETE);
      send_at_level(&behind, &token, 0, 13, FI_TRANSMIT_COMPLETE);
      CHECK(await(&behind) && matched.completions == 0);
      barrier();
      await(&matched);
    } else {
      post_tagged(&delivered, bytes, len, peer, 12, 0, FI_TRANSMIT_COMPLETE);
      barrier();
      /* With no call to the provider, which might finish the transfer. */
      struct fid_cq *queue = cq;
      cq = NULL;
      barrier();
      CHECK(has_pattern(bytes, len, 0));
      cq = queue;
      await(&delivered);
      barrier();
      receive_tagged(peer, 0, len);
      receive_tagged(peer, 13, 0);
    }
    free(bytes);
  }
}

/* A buffer is released by a message that overfills it, or by being cancelled. */
static void multi_receive_ends(void) {
  char buffer[256], *bytes = patterned(150, 0);
  if (rank == 0) {
    barrier();
    for (int i = 0; i < 2; i++) OK(fi_inject(ep, bytes, 150, peer));
    return free(bytes);
  }
  struct operation filled = {0}, cancelled = {0};
  struct iovec iov = {buffer, sizeof buffer};
  struct fi_msg message = {.msg_iov = &iov, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = &cancelled};
  OK(fi_recvmsg(ep, &message, FI_MULTI_RECV));
  OK(fi_cancel(&ep->fid, &cancelled));
  CHECK(await_nth(&cancelled, 0)->err == FI_ECANCELED && (cancelled.entries[0].flags & FI_MULTI_RECV));
  message.context = &filled;
  OK(fi_recvmsg(ep, &message, FI_MULTI_RECV));
  barrier();
  struct fi_cq_err_entry *cut = await_nth(&filled, 1);
  CHECK(cut->err == FI_ETRUNC && cut->buf == buffer + 150 && cut->len == 106 && cut->olen == 44);
  CHECK(await_nth(&filled, 2)->flags == FI_MULTI_RECV && has_pattern(buffer + 150, 106, 0));
  free(bytes);
}

/* Each cancel takes its own receive, and the message that comes afterwards goes to the last. */
static void cancel_many(void) {
  enum { COUNT = 20000 };
  static char contexts[COUNT];
  struct lane lane = open_lane(FI_CQ_FORMAT_CONTEXT, FI_WAIT_UNSPEC, 0);
  struct fi_cq_err_entry entry = {0};
  for (int i = 0; i < COUNT; i++) OK(fi_trecv(lane.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 14, 0, contexts + i));
  for (int i = 0; i < COUNT - 1; i++) {
    OK(fi_cancel(&lane.ep->fid, contexts + i));
    entry.err_data_size = 0;
    CHECK(fi_cq_readerr(lane.cq, &entry, 0) == 1 && entry.op_context == contexts + i && entry.err == FI_ECANCELED);
  }
  barrier();
  OK(fi_tinject(lane.ep, NULL, 0, lane.peer, 14));
  CHECK(fi_cq_sread(lane.cq, &entry, 1, NULL, -1) == 1 && entry.op_context == contexts + COUNT - 1);
  close_lane(lane);
}

static void *signal_soon(void *queue) {
  usleep(20000);
  OK(fi_cq_signal(queue));
  return NULL;
}

static void sleeping(void) {
  struct lane lane = open_lane(FI_CQ_FORMAT_CONTEXT, FI_WAIT_FD, 0);
  struct fi_cq_entry entry;
  struct pollfd wanted = {.events = POLLIN};
  pthread_t thread;
  CHECK(fi_cq_sread(lane.cq, &entry, 1, NULL, 10) == -FI_EAGAIN);
  CHECK(pthread_create(&thread, NULL, signal_soon, lane.cq) == 0);
  CHECK(fi_cq_sread(lane.cq, &entry, 1, NULL, -1) == -FI_EAGAIN && pthread_join(thread, NULL) == 0);
  OK(fi_control(&lane.cq->fid, FI_GETWAIT, &wanted.fd));
  OK(fi_trecv(lane.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 7, 0, &entry));
  barrier();
  if (rank == 1) usleep(20000);
  OK(fi_tinject(lane.ep, NULL, 0, lane.peer, 7));
  while (fi_cq_read(lane.cq, &entry, 1) != 1)
    if (fi_trywait(fabric, (struct fid *[]){&lane.cq->fid}, 1) == 0) CHECK(poll(&wanted, 1, -1) == 1);
  close_lane(lane);
}

/* A closed endpoint's receive takes nothing that is sent to its successor. */
static void closing_with_operations_pending(void) {
  char old[4] = "old", new[4];
  struct fi_cq_entry entry;
  struct lane lane = open_lane(FI_CQ_FORMAT_CONTEXT, FI_WAIT_UNSPEC, 0);
  OK(fi_recv(lane.ep, old, sizeof old, NULL, FI_ADDR_UNSPEC, old));
  close_lane(lane);
  lane = open_lane(FI_CQ_FORMAT_CONTEXT, FI_WAIT_UNSPEC, 0);
  OK(fi_recv(lane.ep, new, sizeof new, NULL, FI_ADDR_UNSPEC, new));
  OK(fi_inject(lane.ep, "new", 4, lane.peer));
  CHECK(fi_cq_sread(lane.cq, &entry, 1, NULL, -1) == 1 && entry.op_context == new && !strcmp(old, "old"));
  close_lane(lane);
}

static void bad_arguments(void) {
  char bytes[16] = {0};
  size_t len = 4;
  struct fid_poll *set;
  fi_addr_t index;
  CHECK(fi_tsend(ep, bytes, 1, NULL, 99, 0, NULL) == -FI_EINVAL);
  CHECK(fi_trecv(ep, NULL, 1, NULL, peer, 0, 0, NULL) == -FI_EINVAL);
  CHECK(fi_tsendmsg(ep, NULL, 0) == -FI_EINVAL);
  CHECK(fi_sendmsg(ep, &(struct fi_msg){.addr = peer}, FI_MULTICAST) == -FI_EBADFLAGS);
  CHECK(fi_trecvmsg(ep, &(struct fi_msg_tagged){.context = bytes}, FI_CLAIM) == -FI_EINVAL);
  void *too_long = calloc(1, info->tx_attr->inject_size + 1);
  CHECK(fi_inject(ep, too_long, info->tx_attr->inject_size + 1, peer) == -FI_EMSGSIZE);
  free(too_long);
  CHECK(fi_getname(&ep->fid, bytes, &len) == -FI_ETOOSMALL && len == 16);
  CHECK(fi_av_insert(av, memset(bytes, 0, 16), 1, &index, 0, NULL) == 0 && index == FI_ADDR_NOTAVAIL);
  CHECK(fi_poll_open(domain, &(struct fi_poll_attr){0}, &set) == -FI_ENOSYS);
  CHECK(fi_close(&domain->fid) == -FI_EBUSY);
}

/* Threads share the endpoint, and each waits for what any of them may read from the queue. */
enum { THREADS = 4, ROUNDS = 300 };
static struct lane shared;

static void *converse(void *argument) {
  uint64_t tag = (uintptr_t)argument;
  for (uint64_t round = 0; round < ROUNDS; round++) {
    uint64_t got = -1;
    _Atomic int done = 0;
    struct fi_cq_entry entry;
    OK(fi_trecv(shared.ep, &got, sizeof got, NULL, shared.peer, tag, 0, &done));
    CHECK(fi_tinject(shared.ep, &round, sizeof round, shared.peer, tag) == 0);
    while (!done)
      if (fi_cq_read(shared.cq, &entry, 1) == 1) *(_Atomic int *)entry.op_context = 1;
      else sched_yield();
    CHECK(got == round);
  }
  return NULL;
}

static void threads(void) {
  pthread_t all[THREADS];
  shared = open_lane(FI_CQ_FORMAT_CONTEXT, FI_WAIT_NONE, 0);
  for (uintptr_t i = 0; i < THREADS; i++) CHECK(pthread_create(&all[i], NULL, converse, (void *)i) == 0);
  for (int i = 0; i < THREADS; i++) CHECK(pthread_join(all[i], NULL) == 0);
  close_lane(shared);
}

/* The last piece, which lies beyond 4 GiB, is the only one with pages of its own. */
static void beyond_4_gib(void) {
  const size_t piece = 8 << 20, len = (4ull << 30) + piece;
  struct operation operation = {0};
  int file = memfd_create("piece", 0);
  char *bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(bytes != MAP_FAILED && ftruncate(file, piece) == 0);
  for (size_t at = 0; at < len - piece; at += piece)
    CHECK(mmap(bytes + at, piece, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
  for (int last = 0; rank == 0 && last < 2; last++) {
    void *pattern = patterned(piece, last);
    memcpy(bytes + last * (len - piece), pattern, piece);
    free(pattern);
  }
  if (rank == 0) OK(fi_tsend(ep, bytes, len, NULL, peer, 8, &operation));
  else OK(fi_trecv(ep, bytes, len, NULL, peer, 8, 0, &operation));
  CHECK(await(&operation)->len == len);
  CHECK(has_pattern(bytes, piece, 0) && has_pattern(bytes + len - piece, piece, 1));
  CHECK(munmap(bytes, len) == 0 && close(file) == 0);
}

/* Rank 1 ends without closing anything. What waits for it fails, and so does what comes later. */
static void peer_dies(void) {
  struct operation receive = {0}, send = {0};
  char *bytes = patterned(LONG, 0);
  if (rank == 0) {
    post_tagged(&receive, NULL, 0, peer, 10, 0, 0);
    OK(fi_tsend(ep, bytes, LONG, NULL, peer, 10, &send));
  }
  barrier();
  if (rank == 1) _exit(0);
  CHECK(await_nth(&receive, 0)->err && await_nth(&send, 0)->err);
  /* With the reason why the connection ended, or why a new one could not be made. */
  int error = -fi_tinject(ep, "", 0, peer, 10);
  CHECK(error == FI_ECONNRESET || error == FI_ETIMEDOUT || error == FI_ECONNREFUSED || error == FI_EHOSTUNREACH);
  free(bytes);
  passed("peer_dies");
}

static void tests(void) {
  get_tagwire_info(NULL);
  open_all();
  RUN(formats_and_sources);
  RUN(vectors);
  RUN(truncation_and_cancel);
  RUN(discard);
  RUN(selective_completion);
  RUN(remote_data_and_rights);
  RUN(remote_source_and_counters);
  RUN(completion_levels);
  RUN(multi_receive_ends);
  RUN(cancel_many);
  RUN(sleeping);
  RUN(closing_with_operations_pending);
  RUN(bad_arguments);
  RUN(threads);
  if (is_huge) RUN(beyond_4_gib);
  CHECK(stray.completions == 0);
  peer_dies();
  close_all();
}

int main(int argc, char **argv) {
  is_huge = argc > 1 && !strcmp(argv[1], "--huge");
  run_pair(tests);
}
