/* The library in its host process: jobs, loading, memory, forks and stacks. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "cases.h"

static psm2_error_t connect_between_jobs(const char *one, const char *other, int other_key) {
  psm2_ep_t second;
  psm2_error_t error;
  setenv("TAGWIRE_JOB", one, 1);
  OK(psm2_ep_open(job, NULL, &ep, &my_id));
  setenv("TAGWIRE_JOB", other, 1);
  OK(psm2_ep_open((psm2_uuid_t){other_key}, NULL, &second, &peer_id));
  return psm2_ep_connect(ep, 1, &peer_id, NULL, &error, &peer, PATIENCE);
}

static void peers_share_both_the_key_and_the_name_of_their_job(void) {
  setenv("TAGWIRE_TIMEOUT", "300ms", 1);
  initialize();
  OK(connect_between_jobs("day", " day ", 0));
  CHECK(connect_between_jobs("day", "night", 0) != PSM2_OK);
  CHECK(connect_between_jobs("day", "", 0) != PSM2_OK);
  CHECK(connect_between_jobs("day", "day", 1) != PSM2_OK);
}

/* The peer is stopped for longer than TAGWIRE_TIMEOUT. */
static void connect_to_a_late_peer(const char *variable, int64_t timeout) {
  psm2_error_t error;
  setenv("TAGWIRE_TIMEOUT", "300ms", 1);
  if (variable) setenv("PSM2_CONNECT_TIMEOUT", variable, 1);
  open_pair();
  if (rank) raise(SIGSTOP), pause();
  EQUAL(waitpid(child, NULL, WUNTRACED), child);
  /* The shortest time that the library allows a connect is 2 s. */
  if (fork() == 0) usleep(variable ? 2500000 : 1000000), _exit(kill(child, SIGCONT));
  OK(psm2_ep_connect(ep, 1, &peer_id, NULL, &error, &peer, timeout));
}

static void a_connect_lasts_for_its_callers_time(void) { connect_to_a_late_peer(NULL, PATIENCE); }

static void a_connect_lasts_for_the_variables_time(void) { connect_to_a_late_peer("30", 1); }

static void an_ipv6_device_is_refused_with_the_reason(void) {
  setenv("TAGWIRE_DEVICE", "emu-eth,ip=2001:db8::1/64", 1);
  initialize();
  OK(psm2_error_register_handler(NULL, listen_for_errors));
  EQUAL(psm2_ep_open(job, NULL, &ep, &my_id), PSM2_EP_DEVICE_FAILURE);
  CHECK(strstr(last_message, "no room for IPv6"));
}

/* This program is not linked with the older library, so only dlopen holds that. */
static void a_reloaded_library_starts_afresh(void) {
  for (int round = 0; round < 3; round++) {
    void *library = dlopen("libpsm_infinipath.so.1", RTLD_NOW);
    int major = 1, minor = 16;
    CHECK(library);
#define OLDER(name) ((__typeof__(&psm2_##name))dlsym(library, "psm_" #name))
    OK(OLDER(init)(&major, &minor));
    OK(OLDER(ep_open)(job, NULL, &ep, &my_id));
    /* The last user's handler may have been unloaded with it. */
    EQUAL(OLDER(poll)(NULL), PSM2_PARAM_ERR);
    EQUAL(errors_heard, 0);
    OK(OLDER(error_register_handler)(NULL, listen_for_errors));
    OK(OLDER(finalize)());
    EQUAL(dlclose(library), 0);
  }
}

static size_t heap_after_cycles(int count) {
  while (count--) {
    OK(psm2_ep_open(job, NULL, &ep, &my_id));
    self = connect_to(ep, my_id);
    psm2_epaddr_setctxt(self, &count);
    OK(psm2_ep_close(ep, count % 2 ? PSM2_EP_CLOSE_GRACEFUL : PSM2_EP_CLOSE_FORCE, PATIENCE));
    /* libfabric's providers do this. */
    CHECK(psm2_epaddr_getctxt(self) == &count);
  }
  return mallinfo2().uordblks;
}

static void opening_and_closing_leaks_nothing(void) {
  enum { CYCLES = 300 };
  initialize();
  long before = heap_after_cycles(CYCLES), after = heap_after_cycles(CYCLES);
  /* The allocator's caches vary, by less than its smallest block for each cycle. */
  EQUAL((after - before) / CYCLES / 32, 0);
}

static void a_forked_child_gets_errors_and_may_close(void) {
  psm2_mq_req_t request, other;
  psm2_error_t error;
  psm2_epinfo_t info;
  uint32_t word = 0;
  setenv("PSM2_MULTI_EP", "0", 1);
  OK(psm2_error_register_handler(NULL, listen_for_errors));
  open_alone();
  OK(psm2_mq_irecv(mq, 1, ~0ull, 0, &word, sizeof word, NULL, &request));
  if ((child = fork()) == 0) {
    psm2_error_t codes[] = {
        psm2_poll(ep),
        psm2_mq_send(mq, self, 0, 1, NULL, 0),
        psm2_mq_isend(mq, self, 0, 1, NULL, 0, NULL, &other),
        psm2_mq_irecv(mq, 1, 1, 0, NULL, 0, NULL, &other),
        psm2_mq_iprobe(mq, 0, 0, NULL),
        psm2_mq_ipeek(mq, &other, NULL),
        psm2_mq_test(&request, NULL),
        psm2_mq_wait(&request, NULL),
        psm2_mq_cancel(&request),
        psm2_mq_getopt(mq, PSM2_MQ_RNDV_SHM_SZ, &word),
        psm2_am_request_short(self, 0, NULL, 0, NULL, 0, 0, NULL, NULL),
        psm2_ep_connect(ep, 1, &my_id, NULL, &error, &peer, PATIENCE),
        psm2_ep_disconnect(ep, 1, &self, NULL, &error, PATIENCE),
    };
    for (size_t at = 0; at < sizeof codes / sizeof *codes; at++) EQUAL(100 * at + codes[at], 100 * at + PSM2_EP_WAS_CLOSED);
    CHECK(strstr(last_message, "forked child"));
    EQUAL(psm2_ep_query(&(int){1}, &info), PSM2_EP_WAS_CLOSED);
    psm2_ep_t parents = ep;
    OK(psm2_ep_open(job, NULL, &ep, &(psm2_epid_t){0}));
    OK(psm2_mq_finalize(mq));
    OK(psm2_ep_close(parents, PSM2_EP_CLOSE_GRACEFUL, PATIENCE));
    OK(psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq));
    OK(psm2_mq_send(mq, connect_to(ep, my_id), 0, 1, &(uint32_t){7}, sizeof word));
    exit(psm2_finalize());
  }
  expect_exit(child, PSM2_OK);
  OK(psm2_mq_wait(&request, NULL));
  EQUAL(word, 7);
  meet(self);
}

static atomic_bool is_over;

static void *open_and_query(void *unused) {
  while (!is_over) {
    psm2_ep_t own;
    psm2_epinfo_t infos[2];
    OK(psm2_ep_open(job, NULL, &own, &(psm2_epid_t){0}));
    for (int turn = 0; turn < 200; turn++) OK(psm2_ep_query(&(int){2}, infos));
    OK(psm2_ep_close(own, PSM2_EP_CLOSE_FORCE, 0));
  }
  return unused;
}

static void a_child_may_finalize_whatever_other_threads_were_doing(void) {
  pthread_t thread;
  open_alone();
  EQUAL(pthread_create(&thread, NULL, open_and_query, NULL), 0);
  for (int turn = 0; turn < 100; turn++) {
    if ((child = fork()) == 0) alarm(20), exit(psm2_finalize());
    expect_exit(child, PSM2_OK);
  }
  is_over = true;
  pthread_join(thread, NULL);
}

static int note_message(psm2_am_token_t token, psm2_amarg_t *arguments, int count, void *bytes, uint32_t len) {
  (void)token, (void)arguments, (void)count, (void)bytes, (void)len;
  is_over = true;
  return 0;
}

static void use_every_path(void) {
  static char bytes[2][1 << 20];
  int number;
  open_alone();
  OK(psm2_ep_open(job, NULL, &(psm2_ep_t){0}, &peer_id));
  OK(psm2_mq_send(mq, connect_to(ep, peer_id), 0, 1, bytes, 8000));
  for (size_t len = 1; len <= sizeof *bytes; len *= 32) {
    psm2_mq_req_t request;
    OK(psm2_mq_irecv(mq, 1, ~0ull, 0, bytes[0], len, NULL, &request));
    OK(psm2_mq_send(mq, self, 0, 1, bytes[1], len));
    OK(psm2_mq_wait(&request, NULL));
  }
  OK(psm2_am_register_handlers(ep, (psm2_am_handler_fn_t[]){note_message}, 1, &number));
  OK(psm2_am_request_short(self, number, NULL, 0, bytes, 8128, 0, NULL, NULL));
  while (!is_over) CHECK(psm2_poll(ep) <= PSM2_OK_NO_PROGRESS);
  OK(psm2_finalize());
}

/* As user-level threads have. Below it is a gap that no frame can jump. */
static void a_stack_of_32_kib_is_enough(void) {
  enum { STACK = 32 << 10, GAP = 1 << 20 };
  ucontext_t outer, inner;
  char *memory = mmap(NULL, GAP + STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EQUAL(mprotect(memory + GAP, STACK, PROT_READ | PROT_WRITE), 0);
  EQUAL(getcontext(&inner), 0);
  inner.uc_stack = (stack_t){.ss_sp = memory + GAP, .ss_size = STACK};
  inner.uc_link = &outer;
  makecontext(&inner, use_every_path, 0);
  EQUAL(swapcontext(&outer, &inner), 0);
  CHECK(is_over);
}

/* The proof also runs this on addresses whose top bits are set. */
static void handles_are_as_mercury_reads_them(void) {
  open_pair();
  connect_pair();
  EQUAL(my_id >> 62, 0);
  CHECK(((psm2_mq_t *)ep)[2] == mq);
  if (getenv("NODE")) EQUAL(psm2_epid_nid(peer_id), ntohl(inet_addr(getenv("NODE"))));
  OK(psm2_error_register_handler(NULL, listen_for_errors));
  EQUAL(psm2_poll((psm2_ep_t)((char *)ep + 8)), PSM2_PARAM_ERR);
  EQUAL(psm2_poll((psm2_ep_t)&my_id), PSM2_PARAM_ERR);
  close_pair();
}

/* The proof counts their lines of counters. A forked child has none of its own to print. */
static void one_endpoint_is_closed_and_one_left_open(void) {
  open_pair();
  connect_pair();
  meet(peer);
  if (rank) exit(psm2_finalize());
  expect_exit(child, 0);
  if ((child = fork()) == 0) exit(0);
  expect_exit(child, 0);
}

int main(void) {
  RUN(one_endpoint_is_closed_and_one_left_open);
  RUN(handles_are_as_mercury_reads_them);
  RUN(peers_share_both_the_key_and_the_name_of_their_job);
  RUN(a_connect_lasts_for_its_callers_time);
  RUN(a_connect_lasts_for_the_variables_time);
  RUN(an_ipv6_device_is_refused_with_the_reason);
  RUN(a_reloaded_library_starts_afresh);
  RUN(opening_and_closing_leaks_nothing);
  RUN(a_forked_child_gets_errors_and_may_close);
  RUN(a_child_may_finalize_whatever_other_threads_were_doing);
  RUN(a_stack_of_32_kib_is_enough);
}
