/* What each reliability level promises, and the library in forked children, on small stacks and
 * over many openings. Usage: levels OWN_ADDRESS */
#include "common.h"

#include <malloc.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <time.h>

static VIP_VI_HANDLE near, far;

static void *accept_one(void *nothing) {
    VIP_CONN_HANDLE request;
    VIP_VI_ATTRIBUTES theirs;
    Address caller;
    OK(VipConnectWait(nic, address(host, "levels"), LONG, &caller.net, &theirs, &request));
    EXPECT(memcmp(caller.bytes + 4, address(host, "")->HostAddress, 4), 0);
    OK(VipConnectAccept(request, far));
    return nothing;
}

static void open_nic(void) {
    VIP_MEM_ATTRIBUTES open = {NULL, 1, 0};
    VIP_CONN_HANDLE request;
    VIP_VI_ATTRIBUTES theirs;
    Address caller;
    OK(VipOpenNic("tagwire", &nic));
    OK(VipCreatePtag(nic, &usual.Ptag));
    open.Ptag = usual.Ptag;
    OK(VipRegisterMem(nic, &memory, sizeof memory, &open, &handle));
    EXPECT(VipConnectWait(nic, address(host, "levels"), 0, &caller.net, &theirs, &request), VIP_TIMEOUT);
}

static void connect_both(VIP_RELIABILITY_LEVEL level) {
    VIP_VI_ATTRIBUTES ours = {level, BULK, NULL, usual.Ptag, 1, 0}, theirs;
    pthread_t thread;
    OK(VipCreateVi(nic, &ours, NULL, NULL, &near));
    OK(VipCreateVi(nic, &ours, NULL, NULL, &far));
    EXPECT(pthread_create(&thread, NULL, accept_one, NULL), 0);
    OK(VipConnectRequest(near, address("198.51.100.1", ""), address(host, "levels"), LONG, &theirs));
    EXPECT(pthread_join(thread, NULL), 0);
}

/* The error bits of the next descriptor that is done. */
static int errors(VIP_RETURN (*wait)(VIP_VI_HANDLE, VIP_ULONG, VIP_DESCRIPTOR **), VIP_VI_HANDLE vi) {
    VIP_DESCRIPTOR *done;
    EXPECT(wait(vi, LONG, &done) != VIP_TIMEOUT, 1);
    return done->CS.Status & VIP_STATUS_ERROR_MASK;
}

static void transfer(int sent, int room) {
    OK(VipPostRecv(far, describe(1, 100, room), handle));
    OK(VipPostSend(near, describe(0, 0, sent), handle));
}

static void reception_means_that_a_descriptor_took_it(void) {
    VIP_ADDRESS_SEGMENT at = {{.Address = memory.data + 100}, handle, 0};
    VIP_DESCRIPTOR *done;
    connect_both(VIP_SERVICE_RELIABLE_RECEPTION);
    for (int is_write = 0; is_write < 2; is_write++) {
        int control = VIP_CONTROL_OP_RDMAWRITE | VIP_CONTROL_IMMEDIATE;
        OK(VipPostSend(near, is_write ? describe_remote(control, at, 8) : describe(0, 0, 8), handle));
        EXPECT(VipSendWait(near, 50, &done), VIP_TIMEOUT);
        OK(VipPostRecv(far, describe(1, 100, 8), handle));
        EXPECT(errors(VipSendWait, near) | errors(VipRecvWait, far), 0);
    }
    transfer(8, 7);
    EXPECT(errors(VipSendWait, near), VIP_STATUS_REMOTE_DESC_ERROR);
    EXPECT(errors(VipRecvWait, far), VIP_STATUS_LENGTH_ERROR);
    EXPECT(state(near) == VIP_STATE_ERROR && state(far) == VIP_STATE_ERROR, 1);
}

static void an_error_breaks_only_a_reliable_connection(void) {
    connect_both(VIP_SERVICE_RELIABLE_DELIVERY);
    transfer(8, 7);
    EXPECT(errors(VipRecvWait, far), VIP_STATUS_LENGTH_ERROR);
    EXPECT(state(far), VIP_STATE_ERROR);

    connect_both(VIP_SERVICE_UNRELIABLE);
    transfer(8, 7);
    EXPECT(errors(VipSendWait, near) | errors(VipRecvWait, far), VIP_STATUS_LENGTH_ERROR);
    transfer(8, 8);
    EXPECT(errors(VipSendWait, near) | errors(VipRecvWait, far), 0);
    EXPECT(state(near) == VIP_STATE_CONNECTED && state(far) == VIP_STATE_CONNECTED, 1);
}

static void *live_once(void *nothing) {
    open_nic();
    connect_both(VIP_SERVICE_RELIABLE_DELIVERY);
    transfer(8, 8);
    EXPECT(errors(VipSendWait, near) | errors(VipRecvWait, far), 0);
    OK(VipCloseNic(nic));
    return nothing;
}

static void a_child_leaves_its_parents_nic_alone(void) {
    int status;
    connect_both(VIP_SERVICE_RELIABLE_RECEPTION);
    pid_t child = fork();
    if (child == 0) {
        EXPECT(VipPostSend(near, describe(0, 0, 8), handle), VIP_INVALID_PARAMETER);
        OK(VipDisconnect(near));
        OK(VipCloseNic(nic));
        OK(VipOpenNic("tagwire", &nic));
        exit(VipCreatePtag(nic, &usual.Ptag));
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0, 1);
    transfer(8, 8);
    EXPECT(errors(VipSendWait, near) | errors(VipRecvWait, far), 0);
}

static void *wait_in_vain(void *cq) {
    VIP_VI_HANDLE vi;
    VIP_BOOLEAN is_receive;
    EXPECT(VipCQWait(cq, VIP_INFINITE, &vi, &is_receive), VIP_INVALID_PARAMETER);
    return NULL;
}

static void closing_ends_a_wait(void) {
    VIP_CQ_HANDLE cq;
    pthread_t thread;
    OK(VipCreateCQ(nic, 1, &cq));
    EXPECT(pthread_create(&thread, NULL, wait_in_vain, cq) || usleep(20000), 0);
    OK(VipCloseNic(nic));
    EXPECT(pthread_join(thread, NULL), 0);
}

/* Stale handles of each kind are remembered, so the count starts once there are enough. */
static void openings_leak_nothing(void) {
    long before = 0;
    for (int i = 0; i < 360; i++) {
        if (i == 260) before = mallinfo2().uordblks;
        OK(VipOpenNic("tagwire", &nic));
        OK(VipCreatePtag(nic, &usual.Ptag));
        OK(VipCreateVi(nic, &usual, NULL, NULL, &near));
        OK(VipCloseNic(nic));
    }
    EXPECT((long)mallinfo2().uordblks - before < 16384, 1);
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1000 * now.tv_sec + now.tv_nsec / 1000000;
}

/* The listener is stopped, and TAGWIRE_TIMEOUT is shorter than the request's own time. */
static void a_request_lasts_for_its_callers_time(void) {
    VIP_VI_ATTRIBUTES theirs;
    int status;
    pid_t listener = fork(), caller;
    if (listener == 0) open_nic(), raise(SIGSTOP), _exit(0);
    EXPECT(waitpid(listener, &status, WUNTRACED) == listener && WIFSTOPPED(status), 1);
    if ((caller = fork()) == 0) {
        setenv("TAGWIRE_TIMEOUT", "200ms", 1);
        OK(VipOpenNic("tagwire", &nic));
        OK(VipCreatePtag(nic, &usual.Ptag));
        OK(VipCreateVi(nic, &usual, NULL, NULL, &near));
        long start = milliseconds();
        EXPECT(VipConnectRequest(near, address(host, ""), address(host, "levels"), 700, &theirs), VIP_TIMEOUT);
        EXPECT(milliseconds() - start >= 700, 1);
        _exit(0);
    }
    waitpid(caller, &status, 0), kill(listener, SIGKILL), waitpid(listener, NULL, 0);
    EXPECT(status, 0);
}

int main(int count, char **arguments) {
    pthread_attr_t small;
    pthread_t thread;
    EXPECT(count, 2);
    host = arguments[1];
    EXPECT(pthread_attr_init(&small) || pthread_attr_setstacksize(&small, MAX(32 << 10, PTHREAD_STACK_MIN)), 0);
    EXPECT(pthread_create(&thread, &small, live_once, NULL) || pthread_join(thread, NULL), 0);
    a_request_lasts_for_its_callers_time();
    open_nic();
    reception_means_that_a_descriptor_took_it();
    an_error_breaks_only_a_reliable_connection();
    a_child_leaves_its_parents_nic_alone();
    closing_ends_a_wait();
    openings_leak_nothing();
}
