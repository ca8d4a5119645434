/* A closed process group with agreed order, through the Corosync daemon of this namespace. */

#include <corosync/cpg.h>
#include <poll.h>
#include <sys/uio.h>
#include <unistd.h>

#include "peer.h"

static cpg_handle_t handle;
static struct pollfd events = {.events = POLLIN};
static size_t members;

static void on_delivery(cpg_handle_t h, const struct cpg_name *group, uint32_t node, uint32_t pid,
                        void *message, size_t size) {
    deliver(message);
}

static void on_change(cpg_handle_t h, const struct cpg_name *group, const struct cpg_address *all,
                      size_t count, const struct cpg_address *left, size_t left_count,
                      const struct cpg_address *joined, size_t joined_count) {
    members = count;
}

void peer_join(int me) {
    cpg_callbacks_t callbacks = {on_delivery, on_change};
    struct cpg_name group = {5, "bench"};
    while (cpg_initialize(&handle, &callbacks) != CS_OK) usleep(50000);
    while (cpg_join(handle, &group) != CS_OK) usleep(50000);
    REQUIRE(cpg_fd_get(handle, &events.fd) == CS_OK);
    while (members < MEMBERS) peer_poll(100);
}

bool peer_send(const void *message, size_t size, bool urgent) {
    struct iovec part = {(void *)message, size};
    cs_error_t outcome = cpg_mcast_joined(handle, CPG_TYPE_AGREED, &part, 1);
    REQUIRE(outcome == CS_OK || outcome == CS_ERR_TRY_AGAIN);
    return outcome == CS_OK;
}

void peer_poll(int wait_ms) {
    if (poll(&events, 1, wait_ms) > 0) REQUIRE(cpg_dispatch(handle, CS_DISPATCH_ALL) == CS_OK);
}
