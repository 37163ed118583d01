/* The library in forked children and on small stacks, and the addresses of a request.
 * Usage: processes OWN_ADDRESS */
#include "common.h"

#include <pthread.h>
#include <sys/param.h>
#include <sys/wait.h>

static struct rdma_event_channel *channel;
static struct rdma_cm_id *listener, *client, *server;
static struct ibv_mr *mr;
static char memory[16];

static void *connect_both(void *port) {
    CHECK((channel = rdma_create_event_channel()));
    listener = endpoint(port, RAI_PASSIVE, RDMA_PS_TCP), client = endpoint(port, 0, RDMA_PS_TCP);
    CHECK(rdma_migrate_id(client, channel) == 0 && rdma_connect(client, NULL) == 0);
    CHECK(rdma_get_request(listener, &server) == 0 && rdma_accept(server, NULL) == 0);
    CHECK(rdma_ack_cm_event(next_event(channel)) == 0 && (mr = rdma_reg_msgs(client, memory, sizeof memory)));
    return NULL;
}

static void *exchange(void *text) {
    CHECK(rdma_post_recv(server, NULL, memory, sizeof memory, mr) == 0);
    CHECK(rdma_post_send(client, NULL, text, strlen(text) + 1, NULL, IBV_SEND_INLINE) == 0);
    CHECK(sent(client).status == 0 && received(server).status == 0 && strcmp(memory, text) == 0);
    return NULL;
}

static void *release(void *nothing) {
    CHECK(rdma_dereg_mr(mr) == 0 && ibv_destroy_qp(server->qp) == 0 && rdma_destroy_id(server) == 0);
    rdma_destroy_ep(client), rdma_destroy_ep(listener), rdma_destroy_event_channel(channel);
    return nothing;
}

/* User-level threads often have no more. */
static void on_a_small_stack(void *(*body)(void *), void *argument) {
    pthread_attr_t small;
    pthread_t thread;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, MAX(32 << 10, PTHREAD_STACK_MIN)) == 0);
    CHECK(pthread_create(&thread, &small, body, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static int same_address(struct sockaddr *one, struct sockaddr *other) {
    return memcmp(one, other, sizeof(struct sockaddr_in)) == 0;
}

static void be_a_child(void) {
    struct ibv_wc wc;
    struct ibv_pd *own = ibv_alloc_pd(client->verbs);
    CHECK(own && ibv_dealloc_pd(own) == 0);
    CHECK(rdma_post_recv(server, NULL, memory, 1, mr) == -1 && errno == EINVAL);
    CHECK(rdma_post_send(client, NULL, memory, 1, mr, 0) == -1 && errno == EINVAL);
    CHECK(ibv_poll_cq(client->send_cq, 1, &wc) == -EINVAL && ibv_req_notify_cq(client->send_cq, 0) == EINVAL);
    CHECK(rdma_disconnect(client) == -1 && errno == EINVAL);
    release(NULL);
    connect_both("7631"), exchange("the child's"), release(NULL);
    exit(0);
}

int main(int count, char **arguments) {
    int status;
    CHECK(count == 2);
    host = arguments[1];
    on_a_small_stack(connect_both, "7630");
    CHECK(same_address(rdma_get_peer_addr(server), rdma_get_local_addr(client)));
    CHECK(same_address(rdma_get_peer_addr(client), rdma_get_local_addr(server)));
    pid_t child = fork();
    if (child == 0) be_a_child();
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    on_a_small_stack(exchange, "the parent's");
    on_a_small_stack(release, NULL);

    listener = endpoint("7632", RAI_PASSIVE, RDMA_PS_TCP);
    host = "127.0.0.2";
    CHECK(rdma_connect(endpoint("7632", 0, RDMA_PS_TCP), NULL) == -1 && errno == ECONNREFUSED);
}
