/* Atomics, shared receive queues, asynchronous events, the extended calls, LIDs and TIMEWAIT_EXIT.
 * Usage: features OWN_ADDRESS */
#include "common.h"

#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <time.h>

enum {
    READ_WRITE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
    ATOMIC = IBV_ACCESS_REMOTE_ATOMIC,
    LOCAL = IBV_ACCESS_LOCAL_WRITE,
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq_ex *sends;
static struct ibv_cq *receives;
static uint64_t words[8];

static struct ibv_qp *create(struct ibv_srq *srq) {
    struct ibv_qp_init_attr_ex wanted = {
        .send_cq = ibv_cq_ex_to_cq(sends), .recv_cq = receives, .srq = srq, .cap = {4, 4, 2, 2},
        .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .pd = pd,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
                          IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP};
    struct ibv_qp *qp = ibv_create_qp_ex(context, &wanted);
    CHECK(qp);
    return qp;
}

/* By LID, and from any state. With an `rnr_retry` of 7 a send waits for ever. */
static void join(struct ibv_qp *qp, struct ibv_qp *other, int access, int rnr_retry) {
    struct ibv_port_attr port;
    CHECK(ibv_query_port(context, 1, &port) == 0 && port.lid);
    struct ibv_qp_attr to = {IBV_QPS_RESET, .dest_qp_num = other->qp_num, .qp_access_flags = access,
                             .ah_attr = {.dlid = port.lid, .port_num = 1}, .rnr_retry = rnr_retry, .min_rnr_timer = 1};
    int masks[] = {0, IBV_QP_ACCESS_FLAGS, IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_MIN_RNR_TIMER,
                   IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT};
    for (; to.qp_state <= IBV_QPS_RTS; to.qp_state++) CHECK(ibv_modify_qp(qp, &to, IBV_QP_STATE | masks[to.qp_state]) == 0);
}

/* The next completion of a send queue, by the extended calls. */
static struct ibv_wc ended(void) {
    int result;
    for (time_t end = time(NULL) + 60; (result = ibv_start_poll(sends, &(struct ibv_poll_cq_attr){0})) == ENOENT; usleep(50))
        CHECK(time(NULL) < end);
    CHECK(result == 0);
    struct ibv_wc wc = {sends->wr_id, sends->status, ibv_wc_read_opcode(sends), .byte_len = ibv_wc_read_byte_len(sends),
                        .qp_num = ibv_wc_read_qp_num(sends)};
    ibv_end_poll(sends);
    return wc;
}

static struct ibv_wc taken(void) {
    struct ibv_wc wc;
    for (time_t end = time(NULL) + 60; ibv_poll_cq(receives, 1, &wc) == 0; usleep(50)) CHECK(time(NULL) < end);
    return wc;
}

static void expect_event(enum ibv_event_type type, void *object) {
    struct ibv_async_event event;
    CHECK(is_readable(context->async_fd, 60000) && ibv_get_async_event(context, &event) == 0);
    CHECK(event.event_type == type && (void *)event.element.qp == object);
    ibv_ack_async_event(&event);
}

/* An atomic on the second word, whose result goes to the first. */
static struct ibv_wc atomic(struct ibv_qp *qp, int opcode, uint32_t key, int shift, uint64_t first, uint64_t swap) {
    struct ibv_sge part = {(uintptr_t)words, 8, mr->lkey};
    struct ibv_send_wr *bad, work = {.sg_list = &part, .num_sge = 1, .opcode = opcode};
    work.wr.atomic = (typeof(work.wr.atomic)){(uintptr_t)&words[1] + shift, first, swap, key};
    CHECK(ibv_post_send(qp, &work, &bad) == 0);
    return ended();
}

static void atomics(void) {
    enum { ADD = IBV_WR_ATOMIC_FETCH_AND_ADD, SWAP = IBV_WR_ATOMIC_CMP_AND_SWP };
    struct ibv_qp *near = create(NULL), *far = create(NULL);
    struct ibv_mr *only = ibv_reg_mr(pd, words, 32, LOCAL | ATOMIC), *never = ibv_reg_mr(pd, words, 32, LOCAL | READ_WRITE);
    CHECK(only && never && !ibv_reg_mr(pd, words, 32, ATOMIC));
    join(near, far, 0, 7), join(far, near, ATOMIC, 7);
    words[1] = 5;
    struct ibv_wc wc = atomic(near, ADD, only->rkey, 0, 1ull << 40, 0);
    CHECK(wc.status == 0 && wc.opcode == IBV_WC_FETCH_ADD && wc.byte_len == 8 && words[0] == 5);
    CHECK(atomic(near, SWAP, only->rkey, 0, 5, 1).status == 0 && words[1] == (1ull << 40) + 5);
    wc = atomic(near, SWAP, only->rkey, 0, words[1], 9);
    CHECK(wc.opcode == IBV_WC_COMP_SWAP && words[0] == (1ull << 40) + 5 && words[1] == 9);

    struct {
        int opcode, key, shift, access, status, event;
    } refusals[] = {
        {ADD, only->rkey, 4, ATOMIC, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR},
        {ADD, never->rkey, 0, ATOMIC, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
        {ADD, mr->rkey, 0, READ_WRITE, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_RDMA_WRITE, only->rkey, 0, READ_WRITE, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
    };
    for (int i = 0; i < 4; i++) {
        CHECK(ibv_destroy_qp(near) == 0 && ibv_destroy_qp(far) == 0);
        near = create(NULL), far = create(NULL);
        join(near, far, 0, 7), join(far, near, refusals[i].access, 7);
        /* A write has its key where an atomic has its first operand. */
        uint32_t key = refusals[i].key;
        CHECK(atomic(near, refusals[i].opcode, key, refusals[i].shift, key, 0).status == refusals[i].status);
        expect_event(refusals[i].event, far);
        CHECK(words[1] == 9 && words[2] == 0);
    }
    CHECK(ibv_destroy_qp(near) == 0 && ibv_destroy_qp(far) == 0 && ibv_dereg_mr(only) == 0 && ibv_dereg_mr(never) == 0);
}

static int send_word(struct ibv_qp *qp, uint64_t word) {
    struct ibv_qp_ex *it = ibv_qp_to_qp_ex(qp);
    ibv_wr_start(it);
    ibv_wr_send_imm(it, 77), ibv_wr_set_inline_data(it, &word, 8);
    memset(&word, 0, 8);
    return ibv_wr_complete(it);
}

static int share(struct ibv_srq *srq, int word, struct ibv_mr *by) {
    struct ibv_sge part = {(uintptr_t)&words[word], 8, by->lkey};
    struct ibv_recv_wr *bad, work = {word, .sg_list = &part, .num_sge = 1};
    return ibv_post_srq_recv(srq, &work, &bad);
}

static void shared_receives(void) {
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {2, 1}});
    struct ibv_qp *near[2] = {create(NULL), create(NULL)}, *far[2] = {create(srq), create(srq)};
    struct ibv_srq_attr attr = {.srq_limit = 1};
    struct ibv_recv_wr *bad;
    for (int i = 0; i < 2; i++) join(near[i], far[i], 0, i ? 0 : 7), join(far[i], near[i], 0, 7);
    CHECK(ibv_post_recv(far[0], &(struct ibv_recv_wr){0}, &bad) == EINVAL);
    CHECK(share(srq, 4, mr) == 0 && share(srq, 5, mr) == 0 && share(srq, 6, mr) == ENOMEM);
    CHECK(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT) == 0);
    for (int i = 0; i < 2; i++) {
        CHECK(!is_readable(context->async_fd, 0) && send_word(near[1 - i], 40 + i) == 0 && ended().status == 0);
        struct ibv_wc wc = taken();
        CHECK(wc.wr_id == 4 + i && wc.qp_num == far[1 - i]->qp_num && wc.imm_data == 77 && words[4 + i] == 40 + i);
    }
    expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
    CHECK(ibv_query_srq(srq, &attr) == 0 && attr.max_wr == 2 && attr.srq_limit == 0);

    /* With the queue empty, one sender waits and the other gives up. */
    CHECK(send_word(near[0], 42) == 0 && send_word(near[1], 43) == 0 && ended().status == IBV_WC_RNR_RETRY_EXC_ERR);
    CHECK(share(srq, 6, mr) == 0 && ended().status == 0 && taken().wr_id == 6 && words[6] == 42);

    struct ibv_mr *brief = ibv_reg_mr(pd, &attr, sizeof attr, LOCAL);
    struct ibv_sge doomed = {(uintptr_t)&attr, 8, brief->lkey};
    CHECK(ibv_post_srq_recv(srq, &(struct ibv_recv_wr){.sg_list = &doomed, .num_sge = 1}, &bad) == 0);
    CHECK(ibv_dereg_mr(brief) == 0 && send_word(near[0], 44) == 0 && ended().status == IBV_WC_REM_OP_ERR);
    CHECK(taken().status == IBV_WC_LOC_PROT_ERR && attr.max_wr == 2);
    expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, far[0]);

    /* An event that was never taken goes with its pair. */
    CHECK(ibv_modify_qp(far[1], &(struct ibv_qp_attr){IBV_QPS_ERR}, IBV_QP_STATE) == 0);
    CHECK(is_readable(context->async_fd, 60000) && ibv_destroy_srq(srq) == EBUSY);
    for (int i = 0; i < 2; i++) CHECK(ibv_destroy_qp(near[i]) == 0 && ibv_destroy_qp(far[i]) == 0);
    CHECK(!is_readable(context->async_fd, 0) && ibv_destroy_srq(srq) == 0);
}

static void add_one(struct ibv_qp_ex *it, uint32_t length) {
    ibv_wr_atomic_fetch_add(it, mr->rkey, (uintptr_t)&words[1], 1);
    ibv_wr_set_sge(it, mr->lkey, (uintptr_t)words, length);
}

static void batches(void) {
    struct ibv_qp *near = create(NULL), *far = create(NULL);
    struct ibv_qp_ex *it = ibv_qp_to_qp_ex(near);
    join(near, far, 0, 7), join(far, near, READ_WRITE | ATOMIC, 7);
    memset(words, 0, sizeof words);
    ibv_wr_start(it), add_one(it, 8), ibv_wr_abort(it);
    ibv_wr_start(it), add_one(it, 8), add_one(it, 4);
    CHECK(ibv_wr_complete(it) == EINVAL);
    ibv_wr_start(it);
    for (int i = 0; i < 5; i++) add_one(it, 8);
    CHECK(ibv_wr_complete(it) == ENOMEM);

    uint32_t halves[] = {3, 3};
    ibv_wr_start(it);
    it->wr_id = 0, add_one(it, 8);
    it->wr_id = 1, ibv_wr_atomic_cmp_swp(it, mr->rkey, (uintptr_t)&words[1], 1, 20);
    ibv_wr_set_sge(it, mr->lkey, (uintptr_t)&words[2], 8);
    it->wr_id = 2, ibv_wr_rdma_write(it, mr->rkey, (uintptr_t)&words[3]);
    ibv_wr_set_inline_data_list(it, 2, (struct ibv_data_buf[]){{halves, 4}, {halves + 1, 4}});
    it->wr_id = 3, ibv_wr_rdma_read(it, mr->rkey, (uintptr_t)&words[2]);
    ibv_wr_set_sge_list(it, 2, (struct ibv_sge[]){{(uintptr_t)&words[6], 8, mr->lkey}, {(uintptr_t)&words[4], 8, mr->lkey}});
    CHECK(ibv_wr_complete(it) == 0);
    int opcodes[] = {IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ};
    for (int i = 0; i < 4; i++) {
        struct ibv_wc wc = ended();
        CHECK(wc.status == 0 && wc.wr_id == i && wc.opcode == opcodes[i] && wc.qp_num == near->qp_num);
    }
    CHECK(words[0] == 0 && words[1] == 20 && words[2] == 1 && words[4] == 0x300000003);

    /* Successes come in a poll of their own, ahead of a failure. */
    struct ibv_wc both[2];
    ibv_wr_start(it), add_one(it, 8), ibv_wr_atomic_fetch_add(it, mr->rkey, 8, 1);
    ibv_wr_set_sge(it, mr->lkey, (uintptr_t)words, 8);
    CHECK(ibv_wr_complete(it) == 0);
    expect_event(IBV_EVENT_QP_ACCESS_ERR, far);
    struct ibv_qp_attr now;
    for (time_t end = time(NULL) + 60; near->state != IBV_QPS_ERR; usleep(50))
        CHECK(time(NULL) < end && ibv_query_qp(near, &now, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}) == 0);
    CHECK(ibv_poll_cq(near->send_cq, 2, both) == 1 && both[0].status == 0 && ended().status == IBV_WC_REM_ACCESS_ERR);
    CHECK(ibv_destroy_qp(near) == 0 && ibv_destroy_qp(far) == 0);
}

static struct rdma_cm_id *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event = next_event(channel);
    struct rdma_cm_id *id = event->id;
    CHECK(event->event == type && rdma_ack_cm_event(event) == 0);
    return id;
}

/* The call comes before the listening, and the listener's side takes its receives from its id's shared queue. */
static void a_connection_from_first_to_last(void) {
    struct rdma_event_channel *callers = rdma_create_event_channel(), *listeners = rdma_create_event_channel();
    struct rdma_cm_id *listener, *near = endpoint("7610", 0, RDMA_PS_TCP);
    struct rdma_addrinfo *found = look_up("7610", RAI_PASSIVE, RDMA_PS_TCP);
    CHECK(rdma_create_id(listeners, &listener, NULL, RDMA_PS_TCP) == 0 && rdma_bind_addr(listener, found->ai_src_addr) == 0);
    CHECK(rdma_migrate_id(near, callers) == 0 && rdma_connect(near, NULL) == 0);
    CHECK(!is_readable(callers->fd, 20) && rdma_listen(listener, 1) == 0);
    rdma_freeaddrinfo(found);
    struct rdma_cm_id *far = expect(listeners, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct ibv_qp_init_attr wanted = queue_pair(IBV_QPT_RC);
    CHECK(rdma_create_srq(far, pd, &(struct ibv_srq_init_attr){.attr = {1, 1}}) == 0);
    CHECK(rdma_create_qp(far, pd, &wanted) == 0 && far->qp->srq == far->srq && !ibv_qp_to_qp_ex(far->qp));
    CHECK(rdma_post_recv(far, NULL, words, 8, mr) == 0 && rdma_accept(far, NULL) == 0);
    expect(callers, RDMA_CM_EVENT_ESTABLISHED), expect(listeners, RDMA_CM_EVENT_ESTABLISHED);
    CHECK(rdma_post_send(near, NULL, "shared", 7, NULL, IBV_SEND_INLINE) == 0 && sent(near).status == 0);
    CHECK(received(far).byte_len == 7 && strcmp((char *)words, "shared") == 0 && rdma_disconnect(near) == 0);
    expect(callers, RDMA_CM_EVENT_DISCONNECTED), expect(listeners, RDMA_CM_EVENT_DISCONNECTED);
    CHECK(expect(callers, RDMA_CM_EVENT_TIMEWAIT_EXIT) == near && expect(listeners, RDMA_CM_EVENT_TIMEWAIT_EXIT) == far);
    rdma_destroy_ep(near), rdma_destroy_ep(far), rdma_destroy_ep(listener);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    host = arguments[1];
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && (context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)));
    CHECK(!mlx5dv_is_supported(devices[0]) && efadv_query_device(context, &(struct efadv_device_attr){0}, sizeof(struct efadv_device_attr)));
    CHECK((mr = ibv_reg_mr(pd, words, sizeof words, LOCAL | READ_WRITE | ATOMIC)));
    struct ibv_cq_init_attr_ex wanted = {16, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    CHECK(!ibv_create_cq_ex(context, &wanted) && errno == EOPNOTSUPP);
    wanted.wc_flags = IBV_WC_STANDARD_FLAGS;
    CHECK((sends = ibv_create_cq_ex(context, &wanted)) && (receives = ibv_create_cq(context, 16, NULL, NULL, 0)));
    atomics();
    shared_receives();
    batches();
    a_connection_from_first_to_last();
    CHECK(ibv_dereg_mr(mr) == 0 && ibv_dealloc_pd(pd) == 0);
}
