/* Passive and connected endpoints. Rank 0 listens, and rank 1 calls.
 *
 *   cc connections.c harness.c -lfabric -o connections && ./connections */
#include "harness.h"
#include <netinet/in.h>
#include <poll.h>
#include <rdma/fi_atomic.h>
#include <unistd.h>

enum { KEY = 3, LONG = 1 << 20, BURST = 300, BURST_LEN = 4000 };
static struct fid_eq *events;
static struct fid_pep *listener;
static struct sockaddr_in6 address;
static struct { fid_t fid; struct fi_info *info; char data[256]; } event;

/* Waits for an event of this kind about this object, and gives the length of its data. */
static size_t expect(uint32_t kind, fid_t about) {
  uint32_t got;
  ssize_t len = fi_eq_sread(events, &got, &event, sizeof event, -1, 0);
  CHECK(len >= (ssize_t)sizeof(struct fi_eq_cm_entry) && got == kind && event.fid == about);
  return len - sizeof(struct fi_eq_cm_entry);
}

static struct fi_eq_err_entry expect_refusal(void) {
  struct fi_eq_err_entry entry = {0};
  uint32_t kind;
  CHECK(fi_eq_sread(events, &kind, &event, sizeof event, -1, 0) == -FI_EAVAIL);
  CHECK(fi_eq_readerr(events, &entry, 0) == sizeof entry);
  CHECK(entry.err == FI_ECONNREFUSED && entry.fid == &ep->fid && entry.context == &ep);
  return entry;
}

static void open_end(struct fi_info *with) {
  OK(fi_endpoint(domain, with, &ep, &ep));
  OK(fi_ep_bind(ep, &events->fid, 0));
  OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
  OK(fi_enable(ep));
}

static void connect_both(void) {
  if (rank == 0) {
    CHECK(expect(FI_CONNREQ, &listener->fid) == 6 && !strcmp(event.data, "hello"));
    open_end(event.info);
    fi_freeinfo(event.info);
    OK(fi_accept(ep, "welcome", 8));
    CHECK(expect(FI_CONNECTED, &ep->fid) == 0);
  } else {
    open_end(info);
    CHECK(fi_inject(ep, "", 0, 0) == -FI_ENOTCONN);
    OK(fi_connect(ep, &address, "hello", 6));
    CHECK(fi_connect(ep, &address, NULL, 0) == -FI_EISCONN);
    CHECK(expect(FI_CONNECTED, &ep->fid) == 8 && !strcmp(event.data, "welcome"));
  }
}

static void rejection(void) {
  if (rank == 0) {
    /* The descriptor announces the request. */
    struct pollfd wait = {.events = POLLIN};
    OK(fi_control(&events->fid, FI_GETWAIT, &wait.fd));
    if (fi_trywait(fabric, &(fid_t){&events->fid}, 1) == 0) CHECK(poll(&wait, 1, -1) == 1);
    expect(FI_CONNREQ, &listener->fid);
    OK(fi_reject(listener, event.info->handle, "no", 3));
    CHECK(fi_reject(listener, event.info->handle, NULL, 0) == -FI_EINVAL);
    fi_freeinfo(event.info);
    return;
  }
  size_t most, len = sizeof most;
  open_end(info);
  OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &most, &len));
  CHECK(most == sizeof event.data && fi_connect(ep, &address, &event, most + 1) == -FI_EINVAL);
  OK(fi_connect(ep, &address, NULL, 0));
  struct fi_eq_err_entry entry = expect_refusal();
  CHECK(entry.err_data_size == 3 && !strcmp(entry.err_data, "no"));
  OK(fi_close(&ep->fid));
}

/* Whatever address a call is given, it goes to the other end. */
static void transfers(void) {
  struct operation add = {0}, receive = {0}, send = {0};
  struct fid_mr *region;
  uint64_t cell = 40, old;
  char *bytes = patterned(LONG, rank), *buffer = malloc(LONG);
  OK(fi_mr_reg(domain, &cell, sizeof cell, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
  barrier();
  connect_both();
  OK(fi_recv(ep, buffer, LONG, NULL, 77, &receive));
  OK(fi_send(ep, bytes, LONG, NULL, FI_ADDR_UNSPEC, &send));
  OK(fi_fetch_atomic(ep, &(uint64_t){2}, 1, NULL, &old, NULL, 0, 0, KEY, FI_UINT64, FI_SUM, &add));
  await(&send);
  await(&add);
  CHECK(await(&receive)->len == LONG && has_pattern(buffer, LONG, !rank) && old == 40);
  struct sockaddr_in6 names[2] = {0};
  OK(fi_getname(&ep->fid, &names[0], &(size_t){sizeof *names}));
  OK(fi_getpeer(ep, &names[1], &(size_t){sizeof *names}));
  exchange(&names[0], &names[0], sizeof *names);
  CHECK(!memcmp(&names[0], &names[1], sizeof *names) && cell == 42);
  OK(fi_close(&region->fid));
  free(bytes);
  free(buffer);
}

/* What was sent is there by the time that the end is reported. */
static void shutting_down(void) {
  static char buffer[BURST_LEN];
  if (rank == 1) {
    for (int i = 0; i < BURST; i++) OK(fi_tinject(ep, buffer, BURST_LEN, 0, i));
    OK(fi_shutdown(ep, 0));
  }
  expect(FI_SHUTDOWN, &ep->fid);
  CHECK(fi_inject(ep, "", 0, 0) == -FI_ENOTCONN);
  for (int i = 0; i < BURST && rank == 0; i++) CHECK(is_waiting(i));
  OK(fi_close(&ep->fid));
}

/* The caller takes the name of a passive endpoint, and keeps its port once that is closed. */
static void taken_name(void) {
  struct sockaddr_in6 taken = {0}, seen = {0}, theirs;
  struct fid_pep *passive;
  struct fi_info *with = fi_dupinfo(info);
  if (rank == 0) {
    with->handle = &listener->fid;
    CHECK(fi_endpoint(domain, with, &ep, NULL) == -FI_EOPBADSTATE);
    connect_both();
    OK(fi_getpeer(ep, &seen, &(size_t){sizeof seen}));
    exchange(&seen, &taken, sizeof taken);
    receive_tagged(0, 1, 100);
  } else {
    size_t len = sizeof taken;
    OK(fi_passive_ep(fabric, info, &passive, NULL));
    OK(fi_getname(&passive->fid, &taken, &len));
    with->handle = &passive->fid;
    open_end(with);
    OK(fi_close(&passive->fid));
    OK(fi_passive_ep(fabric, info, &passive, NULL));
    CHECK(fi_setname(&passive->fid, &taken, len) == -FI_EADDRINUSE);
    OK(fi_close(&passive->fid));
    OK(fi_connect(ep, &address, "hello", 6));
    expect(FI_CONNECTED, &ep->fid);
    OK(fi_getname(&ep->fid, &seen, &len));
    exchange(&taken, &theirs, sizeof taken);
    send_tagged(0, 1, 100);
    OK(fi_shutdown(ep, 0));
  }
  CHECK(!memcmp(&seen, &taken, sizeof taken));
  expect(FI_SHUTDOWN, &ep->fid);
  OK(fi_close(&ep->fid));
  with->handle = NULL;
  fi_freeinfo(with);
}

/* A connection outlasts its listener, whose port is then free. */
static void listener_closes(void) {
  connect_both();
  if (rank == 0) OK(fi_close(&listener->fid));
  barrier();
  if (rank == 0) receive_tagged(0, 1, 100);
  if (rank == 1) {
    struct fid_ep *first = ep;
    open_end(info);
    OK(fi_connect(ep, &address, NULL, 0));
    CHECK(expect_refusal().err_data_size == 0);
    OK(fi_close(&ep->fid));
    ep = first;
    send_tagged(0, 1, 100);
  }
}

static void tests(void) {
  struct fi_info *hints = hints_for("tagwire", FI_MSG | FI_TAGGED | FI_ATOMIC, FI_AV_UNSPEC);
  hints->ep_attr->type = FI_EP_MSG;
  OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
  fi_freeinfo(hints);
  open_domain();
  OK(fi_eq_open(fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_FD}, &events, NULL));
  if (rank == 0) {
    OK(fi_passive_ep(fabric, info, &listener, NULL));
    CHECK(fi_listen(listener) == -FI_ENOEQ);
    OK(fi_pep_bind(listener, &events->fid, 0));
    OK(fi_listen(listener));
    OK(fi_getname(&listener->fid, &address, &(size_t){sizeof address}));
  }
  struct sockaddr_in6 theirs;
  exchange(&address, rank == 0 ? &theirs : &address, sizeof address);
  RUN(rejection);
  RUN(transfers);
  RUN(shutting_down);
  RUN(taken_name);
  RUN(listener_closes);
  if (rank == 1) _exit(0);
  expect(FI_SHUTDOWN, &ep->fid);
  passed("peer_dies");
  CHECK(fi_close(&events->fid) == -FI_EBUSY);
  struct fid *in_order[] = {&ep->fid, &events->fid, &sent->fid,   &received->fid, &written->fid, &fetched->fid,
                            &cq->fid, &av->fid,     &domain->fid, &fabric->fid};
  for (size_t i = 0; i < sizeof in_order / sizeof *in_order; i++) OK(fi_close(in_order[i]));
}

int main(void) { run_pair(tests); }
