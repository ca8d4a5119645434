/* One member under the workload of `ordercast bench`: all send for a set time, and then the last
 * times one message at a time.
 *
 * Usage: member INDEX SIZE SECONDS. It prints a line when it is ready, starts at a line on standard
 * input, and prints one JSON object. */

#include <stdint.h>
#include <string.h>

#include "peer.h"
#include "timing.h"

enum { BURST = 64, LARGEST = 64 << 10 };
enum kind { LOAD, LOAD_ENDS, PROBE, PROBES_END };

struct header {
    uint64_t seq;
    uint8_t sender, kind;
};

static int me;
static size_t size;
static uint64_t sent, latest[MEMBERS], delivered[PROBES_END + 1];
/* A digest of the senders, which depends on the order of the deliveries. */
static uint64_t order;

void deliver(const void *message) {
    struct header header;
    memcpy(&header, message, sizeof header);
    REQUIRE(header.seq == ++latest[header.sender]);
    delivered[header.kind]++;
    if (header.kind == LOAD) order = order * 1099511628211u + header.sender + 1;
}

static bool offer(enum kind kind) {
    static char message[LARGEST];
    memcpy(message, &(struct header){sent + 1, me, kind}, sizeof(struct header));
    bool taken = peer_send(message, size, kind != LOAD);
    sent += taken;
    return taken;
}

static void insist(enum kind kind) {
    while (!offer(kind)) peer_poll(1);
}

/* Returns the deliveries a second. */
static double load(double seconds) {
    double start = now();
    while (now() - start < seconds) {
        int taken = 0;
        while (taken < BURST && offer(LOAD)) taken++;
        peer_poll(taken < BURST);
    }
    insist(LOAD_ENDS);
    while (delivered[LOAD_ENDS] < MEMBERS) peer_poll(100);
    return delivered[LOAD] / (now() - start);
}

static void probe(void) {
    insist(PROBE);
    while (latest[me] < sent) peer_poll(100);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 4);
    me = atoi(argv[1]);
    size = atoi(argv[2]);
    REQUIRE(0 <= me && me < MEMBERS && sizeof(struct header) <= size && size <= LARGEST);
    peer_join(me);
    puts("ready");
    fflush(stdout);
    REQUIRE(getchar() == '\n');

    double rate = load(atof(argv[3]));
    printf("{\"deliveries_per_second\": %.0f, \"order\": \"%llx\"", rate, (unsigned long long)order);
    if (me == MEMBERS - 1) {
        printf(", ");
        print_latency(probe);
        insist(PROBES_END);
    }
    while (!delivered[PROBES_END]) peer_poll(100);
    puts("}");
    fflush(stdout);
    /* The others may still need this one's connections. */
    getchar();
}
