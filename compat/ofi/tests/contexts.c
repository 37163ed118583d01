/* Scalable endpoints and shared contexts.
 *
 *   cc contexts.c harness.c -lfabric -o contexts && ./contexts */
#include "harness.h"

enum { COUNT = 3, BITS = 2, KEY = 5 };

static struct fid_cq *open_queue(void) {
  struct fid_cq *queue;
  OK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &queue, NULL));
  return queue;
}

static struct fi_cq_tagged_entry next_entry(struct fid_cq *queue, fi_addr_t *source) {
  struct fi_cq_tagged_entry entry;
  CHECK(fi_cq_sreadfrom(queue, &entry, 1, source, NULL, -1) == 1);
  return entry;
}

static void scalable(void) {
  struct fid_ep *whole, *tx[COUNT], *rx[COUNT], *extra;
  struct fid_cq *tx_cq[COUNT], *rx_cq[COUNT];
  struct fid_av *plain = av;
  struct fid_mr *region;
  int got[COUNT], cells[COUNT] = {0};
  fi_addr_t source;
  struct fi_info *wide = fi_dupinfo(info);
  wide->ep_attr->tx_ctx_cnt = wide->ep_attr->rx_ctx_cnt = COUNT;
  OK(fi_av_open(domain, &(struct fi_av_attr){.rx_ctx_bits = BITS}, &av, NULL));
  OK(fi_scalable_ep(domain, wide, &whole, NULL));
  OK(fi_scalable_ep_bind(whole, &av->fid, 0));
  CHECK(fi_rx_context(whole, COUNT, NULL, &extra, NULL) == -FI_EINVAL);
  CHECK(fi_tx_context(ep, 0, NULL, &extra, NULL) == -FI_EINVAL);
  for (int i = 0; i < COUNT; i++) {
    OK(fi_tx_context(whole, i, NULL, &tx[i], NULL));
    OK(fi_rx_context(whole, i, NULL, &rx[i], NULL));
    tx_cq[i] = open_queue();
    rx_cq[i] = open_queue();
    OK(fi_ep_bind(tx[i], &tx_cq[i]->fid, FI_TRANSMIT));
    OK(fi_ep_bind(rx[i], &rx_cq[i]->fid, FI_RECV));
    OK(fi_enable(rx[i]));
    OK(fi_enable(tx[i]));
  }
  OK(fi_enable(whole));
  OK(fi_mr_reg(domain, cells, sizeof cells, FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
  fi_addr_t other = meet(whole);
  CHECK(fi_recv(tx[0], got, 1, NULL, other, NULL) == -FI_EOPNOTSUPP);
  CHECK(fi_inject(rx[0], got, 1, other) == -FI_EOPNOTSUPP);

  /* Each transmit context goes to the next one's receive context. */
  for (int i = 0; i < COUNT; i++) {
    int next = (i + 1) % COUNT, value = 100 + next;
    fi_addr_t to = fi_rx_addr(other, next, BITS);
    OK(fi_send(tx[i], &value, sizeof value, NULL, to, tx[i]));
    CHECK(next_entry(tx_cq[i], NULL).op_context == tx[i]);
    OK(fi_writedata(tx[i], &value, sizeof value, NULL, value, to, next * sizeof value, KEY, NULL));
    CHECK(next_entry(tx_cq[i], NULL).flags == (FI_RMA | FI_WRITE));
  }
  for (int i = 0; i < COUNT; i++) {
    CHECK(next_entry(rx_cq[i], NULL).data == 100u + i && cells[i] == 100 + i);
    OK(fi_recv(rx[i], &got[i], sizeof *got, NULL, other, rx[i]));
    CHECK(next_entry(rx_cq[i], &source).op_context == rx[i] && got[i] == 100 + i && source == other);
  }
  barrier();
  CHECK(fi_close(&whole->fid) == -FI_EBUSY);
  for (int i = 0; i < COUNT; i++) {
    struct fid *in_order[] = {&tx[i]->fid, &rx[i]->fid, &tx_cq[i]->fid, &rx_cq[i]->fid};
    for (int j = 0; j < 4; j++) OK(fi_close(in_order[j]));
  }
  OK(fi_close(&region->fid));
  OK(fi_close(&whole->fid));
  OK(fi_close(&av->fid));
  av = plain;
  fi_freeinfo(wide);
}

static void shared(void) {
  struct fid_ep *receives, *members[COUNT], *odd;
  struct fid_stx *transmits;
  struct fid_cq *queue = open_queue();
  struct operation sends[COUNT] = {0};
  fi_addr_t others[COUNT], source;
  int got[COUNT], values[COUNT];
  struct fi_info *sharing = fi_dupinfo(info);
  sharing->ep_attr->tx_ctx_cnt = sharing->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
  OK(fi_stx_context(domain, info->tx_attr, &transmits, NULL));
  OK(fi_srx_context(domain, info->rx_attr, &receives, NULL));
  /* This one comes before any endpoint. */
  OK(fi_recv(receives, &got[0], sizeof *got, NULL, FI_ADDR_UNSPEC, &got[0]));
  for (int i = 0; i < COUNT; i++) {
    OK(fi_endpoint(domain, sharing, &members[i], NULL));
    OK(fi_ep_bind(members[i], &av->fid, 0));
    OK(fi_ep_bind(members[i], &cq->fid, FI_TRANSMIT));
    OK(fi_ep_bind(members[i], &queue->fid, FI_RECV));
    OK(fi_ep_bind(members[i], &transmits->fid, 0));
    CHECK(fi_enable(members[i]) == -FI_EOPBADSTATE);
    OK(fi_ep_bind(members[i], &receives->fid, 0));
    OK(fi_enable(members[i]));
    others[i] = meet(members[i]);
  }
  OK(fi_endpoint(domain, sharing, &odd, NULL));
  OK(fi_ep_bind(odd, &av->fid, 0));
  OK(fi_ep_bind(odd, &cq->fid, FI_RECV));
  OK(fi_ep_bind(odd, &receives->fid, 0));
  CHECK(fi_enable(odd) == -FI_EOPNOTSUPP);
  OK(fi_close(&odd->fid));

  /* What goes to an endpoint outside it is not the context's to take. */
  OK(fi_inject(ep, "outside", 8, peer));
  for (int i = 0; i < COUNT; i++) {
    values[i] = 200 + i;
    OK(fi_send(members[i], &values[i], sizeof *values, NULL, others[COUNT - 1 - i], &sends[i]));
    await(&sends[i]);
  }
  for (int i = 0; i < COUNT; i++) {
    if (i > 0) OK(fi_recv(receives, &got[i], sizeof *got, NULL, FI_ADDR_UNSPEC, &got[i]));
    CHECK(next_entry(queue, &source).op_context == &got[i] && got[i] == 200 + i && source == others[i]);
  }

  /* A receive outlasts the endpoint that was open when it was posted. */
  OK(fi_recv(receives, got, sizeof *got, NULL, FI_ADDR_UNSPEC, got));
  barrier();
  OK(fi_close(&members[0]->fid));
  barrier();
  OK(fi_inject(members[1], &(int){300}, sizeof(int), others[2]));
  CHECK(next_entry(queue, NULL).op_context == got && got[0] == 300);
  barrier();
  CHECK(fi_close(&receives->fid) == -FI_EBUSY);
  struct fid *in_order[] = {&members[1]->fid, &members[2]->fid, &queue->fid, &receives->fid, &transmits->fid};
  for (int i = 0; i < 5; i++) OK(fi_close(in_order[i]));
  fi_freeinfo(sharing);
}

/* As Sandia OpenSHMEM does: it binds to an enabled endpoint, and closes the context first. */
static void late_bindings(void) {
  struct fid_stx *transmits;
  struct fid_mr *region;
  struct fid_cntr *puts = open_counter(), *gets = open_counter();
  struct lane lane = open_own_lane(NULL);
  int cell = 0, seen = 0;
  OK(fi_stx_context(domain, NULL, &transmits, NULL));
  OK(fi_ep_bind(lane.ep, &transmits->fid, 0));
  OK(fi_ep_bind(lane.ep, &puts->fid, FI_WRITE));
  OK(fi_ep_bind(lane.ep, &gets->fid, FI_READ));
  CHECK(fi_ep_bind(lane.ep, &gets->fid, FI_WRITE) == -FI_EINVAL);
  CHECK(fi_ep_bind(lane.ep, &gets->fid, FI_RECV) == -FI_EOPBADSTATE);
  OK(fi_mr_reg(domain, &cell, sizeof cell, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
  barrier();
  OK(fi_inject_write(lane.ep, &(int){7}, sizeof cell, peer, 0, KEY));
  OK(fi_cntr_wait(puts, 1, -1));
  OK(fi_read(lane.ep, &seen, sizeof seen, NULL, peer, 0, KEY, NULL));
  OK(fi_cntr_wait(gets, 1, -1));
  CHECK(seen == 7 && fi_cntr_read(puts) == 1 && fi_close(&puts->fid) == -FI_EBUSY);
  barrier();
  struct fid *in_order[] = {&transmits->fid, &region->fid, &lane.ep->fid, &puts->fid, &gets->fid, &lane.cq->fid};
  for (int i = 0; i < 6; i++) OK(fi_close(in_order[i]));
}

static void tests(void) {
  get_tagwire_info(NULL);
  open_all();
  RUN(scalable);
  RUN(shared);
  RUN(late_bindings);
  CHECK(stray.completions == 0);
  close_all();
}

int main(void) { run_pair(tests); }
