/* Tests what the programs of rdmacm-utils leave out. Usage: verbs OWN_ADDRESS CYCLES */
#include "common.h"

#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { BULK = 1 << 20, OPEN_AT_ONCE = 1000 };

struct offer {
    uint64_t address;
    uint32_t read_key, write_key;
};

static char local[2 * BULK];

static struct ibv_sge segment(void *start, uint32_t length, struct ibv_mr *mr) {
    return (struct ibv_sge){(uintptr_t)start, length, mr->lkey};
}

/* Offers memory and two receives, and then calls the library no more. */
static void serve_absently(int ready) {
    struct rdma_cm_id *listener = endpoint("7610", RAI_PASSIVE, RDMA_PS_TCP), *id;
    CHECK(write(ready, "", 1) == 1 && rdma_get_request(listener, &id) == 0);
    CHECK(id->event->event == RDMA_CM_EVENT_CONNECT_REQUEST && id->event->listen_id == listener);
    struct ibv_mr *mr = rdma_reg_write(id, local, BULK);
    struct offer offer = {(uintptr_t)local, rdma_reg_read(id, local, BULK)->rkey, mr->rkey};
    struct ibv_sge parts[] = {segment(local + 100, 2, mr), segment(local + 200, 8, mr)};
    CHECK(rdma_post_recvv(id, NULL, parts, 2) == 0);
    CHECK(rdma_post_recv(id, NULL, local + 300, 16, mr) == 0);
    CHECK(rdma_accept(id, &(struct rdma_conn_param){&offer, sizeof offer, 1, 1, .rnr_retry_count = 7}) == 0);
    sleep(100);
    exit(1);
}

static void use_an_absent_server(pid_t server) {
    struct rdma_cm_id *id = endpoint("7610", 0, RDMA_PS_TCP);
    CHECK(id->event->event == RDMA_CM_EVENT_ROUTE_RESOLVED);
    CHECK(rdma_connect(id, NULL) == 0 && id->event->event == RDMA_CM_EVENT_ESTABLISHED);
    struct offer offer = *(const struct offer *)id->event->param.conn.private_data;
    struct ibv_mr *mr = rdma_reg_msgs(id, local, sizeof local);
    char *back = local + BULK, transient[] = "inline";

    for (int i = 0; i < BULK; i++) local[i] = i % 251;
    CHECK(rdma_post_write(id, id, local, BULK, mr, 0, offer.address, offer.write_key) == 0);
    CHECK(rdma_post_read(id, mr, back, BULK, mr, 0, offer.address, offer.read_key) == 0);
    CHECK(rdma_post_sendv(id, NULL, (struct ibv_sge[]){segment(local + 1, 3, mr), segment(local + 7, 1, mr)}, 2, IBV_SEND_FENCE) == 0);
    CHECK(rdma_post_send(id, NULL, transient, sizeof transient, NULL, IBV_SEND_INLINE) == 0);
    memset(transient, 0, sizeof transient);
    struct ibv_wc first = sent(id), second = sent(id);
    CHECK(first.status == 0 && first.opcode == IBV_WC_RDMA_WRITE && first.wr_id == (uintptr_t)id);
    CHECK(second.status == 0 && second.opcode == IBV_WC_RDMA_READ && second.byte_len == BULK);
    CHECK(memcmp(local, back, BULK) == 0 && sent(id).status == 0 && sent(id).status == 0);

    struct ibv_sge out[] = {segment(local + 5, 1, mr), segment(local + 9, 1, mr)};
    struct ibv_sge in[] = {segment(back, 100, mr), segment(back + 1000, 300, mr)};
    CHECK(rdma_post_writev(id, NULL, out, 2, 0, offer.address, offer.write_key) == 0);
    CHECK(rdma_post_readv(id, NULL, in, 2, 0, offer.address, offer.read_key) == 0);
    CHECK(sent(id).status == 0 && sent(id).status == 0 && memcmp(back, "\5\11\2", 3) == 0);
    CHECK(memcmp(back + 1000, "\1\2", 2) == 0 && memcmp(back + 1100, "\3\7", 2) == 0);
    CHECK(strcmp(back + 1200, "inline") == 0);

    /* The server has no receive left, so this send is still posted when it dies. */
    CHECK(rdma_post_recv(id, NULL, back, 8, mr) == 0);
    CHECK(rdma_post_send(id, NULL, local, BULK, mr, 0) == 0);
    CHECK(kill(server, SIGKILL) == 0 && waitpid(server, NULL, 0) == server);
    CHECK(sent(id).status == IBV_WC_RETRY_EXC_ERR && received(id).status == IBV_WC_WR_FLUSH_ERR);
    CHECK(rdma_disconnect(id) == 0 && id->event->event == RDMA_CM_EVENT_DISCONNECTED);
    CHECK(rdma_dereg_mr(mr) == 0);
    rdma_destroy_ep(id);
}

static void datagrams(void) {
    struct rdma_cm_id *from = endpoint("7611", 0, RDMA_PS_UDP), *to = endpoint("7611", 0, RDMA_PS_UDP);
    struct ibv_mr *mr = rdma_reg_msgs(to, local, sizeof local);
    struct ibv_ah_attr path = {.is_global = 1, .port_num = 1};
    CHECK(ibv_query_gid(to->verbs, 1, 0, &path.grh.dgid) == 0);
    struct ibv_ah *ah = ibv_create_ah(from->pd, &path);
    strcpy(local + 100, "datagram");
    CHECK(rdma_post_recv(to, NULL, local, 64, mr) == 0);
    CHECK(rdma_post_ud_send(from, NULL, local + 100, 9, mr, 0, ah, to->qp->qp_num) == 0);
    struct ibv_wc wc = received(to);
    CHECK(sent(from).status == 0 && wc.status == 0 && wc.byte_len == 49 && wc.wc_flags == IBV_WC_GRH);
    CHECK(wc.src_qp == from->qp->qp_num && strcmp(local + 40, "datagram") == 0);

    /* A new key leaves the receive posted, and the old key no longer reaches it. */
    CHECK(rdma_post_recv(to, NULL, local, 64, mr) == 0);
    CHECK(ibv_modify_qp(to->qp, &(struct ibv_qp_attr){.qkey = 5}, IBV_QP_QKEY) == 0);
    CHECK(rdma_post_ud_send(from, NULL, local + 100, 9, mr, 0, ah, to->qp->qp_num) == 0);
    struct ibv_sge part = segment(local + 100, 4, mr);
    struct ibv_send_wr *bad, work = {.sg_list = &part, .num_sge = 1, .opcode = IBV_WR_SEND};
    work.wr.ud.ah = ah, work.wr.ud.remote_qpn = to->qp->qp_num, work.wr.ud.remote_qkey = 5;
    CHECK(ibv_post_send(from->qp, &work, &bad) == 0 && sent(from).status == 0 && sent(from).status == 0);
    wc = received(to);
    CHECK(wc.status == 0 && wc.byte_len == 44);

    CHECK(rdma_post_ud_send(from, NULL, local, 4097, mr, 0, ah, 300) == -1 && errno == EINVAL);
    CHECK(ibv_destroy_ah(ah) == 0 && rdma_dereg_mr(mr) == 0);
    rdma_destroy_ep(from), rdma_destroy_ep(to);
}

static void join(struct ibv_qp *qp, struct ibv_qp *other) {
    struct ibv_qp_attr to = {.dest_qp_num = other->qp_num, .ah_attr = {.is_global = 1}};
    to.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    CHECK(ibv_query_gid(qp->context, 1, 0, &to.ah_attr.grh.dgid) == 0);
    CHECK(ibv_modify_qp(qp, &to, IBV_QP_STATE) == 0);
    to.qp_state = IBV_QPS_RTS;
    CHECK(ibv_modify_qp(qp, &to, IBV_QP_STATE) == EINVAL);
    int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_ACCESS_FLAGS;
    for (to.qp_state = IBV_QPS_INIT; to.qp_state <= IBV_QPS_RTS; to.qp_state++)
        CHECK(ibv_modify_qp(qp, &to, mask) == 0);
}

static struct ibv_wc polled(struct ibv_cq *cq) {
    struct ibv_wc wc;
    while (ibv_poll_cq(cq, 1, &wc) == 0) continue;
    return wc;
}

static void verbs_alone(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(devices[0]);
    struct ibv_gid_entry entries[2];
    union ibv_gid gid;
    CHECK(ibv_query_gid(context, 1, 0, &gid) == 0 && ibv_query_gid_ex(context, 1, 0, entries, 0) == 0);
    CHECK(!memcmp(&entries->gid, &gid, sizeof gid) && ibv_query_gid_ex(context, 1, 1, entries, 0) == EINVAL);
    CHECK(ibv_query_gid_table(context, entries, 2, 0) == 1 && entries->port_num == 1);
    CHECK(ibv_query_gid_table(context, entries, 0, 0) == -EINVAL);
    CHECK(ibv_get_pkey_index(context, 1, 0xffff) == 0 && ibv_get_pkey_index(context, 1, 5) == -1);
    CHECK(ibv_rate_to_mbps(IBV_RATE_100_GBPS) == 103125 && mbps_to_ibv_rate(7) == IBV_RATE_MAX);
    CHECK(ibv_rate_to_mult(IBV_RATE_5_GBPS) == 2 && mult_to_ibv_rate(480) == IBV_RATE_1200_GBPS);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *sends = ibv_create_cq(context, 8, NULL, NULL, 0);
    struct ibv_cq *receives = ibv_create_cq(context, 8, NULL, NULL, 0);
    struct ibv_qp_init_attr wanted = queue_pair(IBV_QPT_RC);
    wanted.send_cq = sends, wanted.recv_cq = receives;
    struct ibv_qp *one = ibv_create_qp(pd, &wanted), *two = ibv_create_qp(pd, &wanted);
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    struct ibv_mr *mr = ibv_reg_mr(pd, local, 64, access);
    struct ibv_sge part = segment(local, 4, mr);
    struct ibv_recv_wr receive = {.wr_id = 7, .sg_list = &part, .num_sge = 1}, *bad_receive;
    struct ibv_send_wr *bad, work = {.sg_list = &part, .num_sge = 1, .imm_data = 99};
    work.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    work.wr.rdma.remote_addr = (uintptr_t)local + 32, work.wr.rdma.rkey = mr->rkey;
    CHECK(ibv_post_send(one, &work, &bad) == EINVAL && bad == &work);

    join(one, two), join(two, one);
    strcpy(local, "abc");
    CHECK(ibv_post_recv(two, &receive, &bad_receive) == 0 && ibv_post_send(one, &work, &bad) == 0);
    struct ibv_wc wc = polled(receives);
    CHECK(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.imm_data == 99 && wc.byte_len == 4);
    CHECK(wc.wr_id == 7 && wc.qp_num == two->qp_num && strcmp(local + 32, "abc") == 0);
    CHECK(polled(sends).status == 0);

    /* Memory that has been deregistered is not touched, though a receive still names it. */
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *brief = ibv_reg_mr(pd, page, 4096, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_sge doomed = segment(page, 8, brief);
    receive.sg_list = &doomed, work.opcode = IBV_WR_SEND;
    for (int i = 0; i < 8; i++) CHECK(ibv_post_recv(two, &receive, &bad_receive) == 0);
    CHECK(ibv_post_recv(two, &receive, &bad_receive) == ENOMEM);
    CHECK(ibv_dereg_mr(brief) == 0 && munmap(page, 4096) == 0);
    CHECK(!ibv_reg_mr(pd, page, 4096, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
    CHECK(ibv_post_send(one, &work, &bad) == 0 && polled(sends).status == IBV_WC_REM_OP_ERR);
    CHECK(polled(receives).status == IBV_WC_LOC_PROT_ERR && polled(receives).status == IBV_WC_WR_FLUSH_ERR);

    join(one, two), join(two, one);
    part.length = 65;
    CHECK(ibv_post_send(one, &work, &bad) == 0 && polled(sends).status == IBV_WC_LOC_PROT_ERR);
    work.opcode = IBV_WR_BIND_MW;
    CHECK(ibv_post_send(one, &work, &bad) == EOPNOTSUPP);

    CHECK(ibv_dealloc_pd(pd) == EBUSY && ibv_destroy_cq(sends) == EBUSY);
    CHECK(ibv_destroy_qp(one) == 0 && ibv_destroy_qp(two) == 0 && ibv_destroy_qp(two) == EINVAL);
    CHECK(ibv_poll_cq(receives, 1, &wc) == 0 && ibv_dereg_mr(mr) == 0 && ibv_dereg_mr(mr) == EINVAL);
    CHECK(ibv_destroy_cq(sends) == 0 && ibv_destroy_cq(receives) == 0 && ibv_dealloc_pd(pd) == 0);
    ibv_free_device_list(devices);
}

static void *wait_for_ever(void *channel) {
    struct rdma_cm_event *event;
    return (void *)(intptr_t)(rdma_get_cm_event(channel, &event) == -1 ? errno : 0);
}

static void ignore(int signal) { (void)signal; }

static int is_destroyed;

static void *destroy(void *id) {
    __atomic_store_n(&is_destroyed, rdma_destroy_id(id) == 0, __ATOMIC_SEQ_CST);
    return NULL;
}

static void channels(void) {
    struct rdma_event_channel *old = rdma_create_event_channel(), *new = rdma_create_event_channel();
    struct rdma_addrinfo *found = look_up("7612", 0, RDMA_PS_TCP);
    struct rdma_cm_id *id;
    pthread_t thread;
    void *result;
    CHECK(pthread_create(&thread, NULL, wait_for_ever, old) == 0 && usleep(20000) == 0);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);

    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
    CHECK(pthread_create(&thread, NULL, wait_for_ever, old) == 0);
    while (pthread_tryjoin_np(thread, &result) != 0) pthread_kill(thread, SIGUSR1), usleep(1000);
    CHECK((intptr_t)result == EINTR);

    CHECK(rdma_create_id(old, &id, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_resolve_addr(id, NULL, found->ai_dst_addr, 1000) == 0 && is_readable(old->fd, 0));
    CHECK(rdma_migrate_id(id, new) == 0 && id->channel == new && !is_readable(old->fd, 0));
    struct rdma_cm_event *event = next_event(new);
    CHECK(event->event == RDMA_CM_EVENT_ADDR_RESOLVED && rdma_get_dst_port(id) == htons(7612));
    CHECK(pthread_create(&thread, NULL, destroy, id) == 0 && usleep(20000) == 0);
    CHECK(!__atomic_load_n(&is_destroyed, __ATOMIC_SEQ_CST) && rdma_ack_cm_event(event) == 0);
    CHECK(pthread_join(thread, NULL) == 0 && is_destroyed);
    CHECK(rdma_ack_cm_event(event) == -1 && rdma_destroy_id(id) == -1 && errno == EINVAL);
    rdma_freeaddrinfo(found), rdma_destroy_event_channel(old), rdma_destroy_event_channel(new);

    /* A destroyed channel is an error to its destroyer, but its reader may not have heard. */
    CHECK((intptr_t)wait_for_ever(new) == EINVAL);
    CHECK(pthread_create(&thread, NULL, wait_for_ever, new) == 0 && usleep(20000) == 0);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}

static int descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

/* An id's context is a flag that is set once rdma_destroy_id has returned. Null ends the thread. */
static void *check_events(void *channel) {
    for (int *is_gone = &is_destroyed; is_gone;) {
        struct rdma_cm_event *event;
        CHECK(rdma_get_cm_event(channel, &event) == 0);
        is_gone = event->id->context;
        sched_yield();
        CHECK(!is_gone || !__atomic_load_n(is_gone, __ATOMIC_SEQ_CST));
        CHECK(rdma_ack_cm_event(event) == 0);
    }
    return NULL;
}

static void no_event_outlives_its_id(void) {
    static int is_gone[2000];
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_addrinfo *found = look_up("7614", 0, RDMA_PS_TCP);
    struct rdma_cm_id *id;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, check_events, channel) == 0);
    for (int i = 0; i <= 2000; i++) {
        CHECK(rdma_create_id(channel, &id, i < 2000 ? &is_gone[i] : NULL, RDMA_PS_TCP) == 0);
        CHECK(rdma_resolve_addr(id, NULL, found->ai_dst_addr, 1000) == 0);
        for (volatile int pause = 8 * i; pause; pause--) continue;
        if (i < 2000) __atomic_store_n(&is_gone[i], rdma_destroy_id(id) == 0, __ATOMIC_SEQ_CST);
    }
    CHECK(pthread_join(thread, NULL) == 0 && rdma_destroy_id(id) == 0);
    rdma_freeaddrinfo(found), rdma_destroy_event_channel(channel);
}

/* Opens `count` connections to a listener on the same channel, and then closes them all. */
static void open_and_close(struct rdma_cm_id *listener, struct ibv_cq *cq, int count) {
    static struct rdma_cm_id *ids[OPEN_AT_ONCE];
    struct ibv_qp_init_attr wanted = queue_pair(IBV_QPT_RC);
    wanted.send_cq = wanted.recv_cq = cq;
    for (int i = 0; i < count; i++) {
        CHECK(rdma_create_id(listener->channel, &ids[i], NULL, RDMA_PS_TCP) == 0);
        CHECK(rdma_resolve_addr(ids[i], NULL, rdma_get_local_addr(listener), 1000) == 0);
    }
    for (int established = 0, closed = 0; closed < 2 * count;) {
        struct rdma_cm_event *event, copy;
        CHECK(rdma_get_cm_event(listener->channel, &event) == 0);
        copy = *event;
        CHECK(copy.status == 0 && rdma_ack_cm_event(event) == 0);
        if (copy.event == RDMA_CM_EVENT_ADDR_RESOLVED) {
            CHECK(rdma_resolve_route(copy.id, 1000) == 0);
        } else if (copy.event == RDMA_CM_EVENT_DISCONNECTED) {
            rdma_destroy_ep(copy.id), closed++;
        } else if (copy.event != RDMA_CM_EVENT_ESTABLISHED) {
            CHECK(rdma_create_qp(copy.id, NULL, &wanted) == 0);
            CHECK((copy.listen_id ? rdma_accept : rdma_connect)(copy.id, NULL) == 0);
        } else if (++established == 2 * count) {
            for (int i = 0; i < count; i++) CHECK(rdma_disconnect(ids[i]) == 0);
        }
    }
}

static void cycles(int count) {
    struct rdma_cm_id *listener = endpoint("7613", RAI_PASSIVE, RDMA_PS_TCP);
    struct ibv_cq *cq = ibv_create_cq(listener->verbs, 8, NULL, NULL, 0);
    CHECK(rdma_migrate_id(listener, rdma_create_event_channel()) == 0);
    open_and_close(listener, cq, OPEN_AT_ONCE);
    long bytes = mallinfo2().uordblks, open = descriptors();
    for (int i = 0; i < count; i++) open_and_close(listener, cq, 1);
    bytes = (long)mallinfo2().uordblks - bytes, open = descriptors() - open;
    printf("%d cycles: %+ld bytes, %+ld descriptors\n", count, bytes, open);
    /* The allocator's caches count as used. A leak of one block a cycle would be 32 bytes each. */
    CHECK(open == 0 && bytes < 16384);
}

int main(int count, char **arguments) {
    int ready[2];
    CHECK(count == 3 && pipe(ready) == 0);
    host = arguments[1];
    pid_t server = fork();
    if (server == 0) serve_absently(ready[1]);
    CHECK(close(ready[1]) == 0 && read(ready[0], local, 1) == 1);
    use_an_absent_server(server);
    datagrams();
    verbs_alone();
    channels();
    no_event_outlives_its_id();
    cycles(atoi(arguments[2]));
}
