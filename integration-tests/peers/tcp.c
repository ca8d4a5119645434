/* Loopback TCP with no protocol on it: the round trip of one message between two processes, and
 * then three processes that each write messages to the other two, 64 KiB at a time.
 *
 * Usage: tcp SIZE SECONDS. It prints one JSON object. */

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "peer.h"
#include "timing.h"

enum { OTHERS = MEMBERS - 1 };

static char buffer[64 << 10];
static ssize_t size;
/* The end that each member holds of its link to each other one. */
static int ends[MEMBERS][MEMBERS];

static void link_up(int a, int b) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *address = (struct sockaddr *)&at;
    socklen_t length = sizeof at;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    REQUIRE(!bind(listener, address, length) && !listen(listener, 1));
    ends[a][b] = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(!getsockname(listener, address, &length) && !connect(ends[a][b], address, length));
    ends[b][a] = accept(listener, NULL, NULL);
    REQUIRE(!setsockopt(ends[a][b], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    REQUIRE(!setsockopt(ends[b][a], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
}

static void round_trip(void) {
    REQUIRE(write(ends[0][1], buffer, size) == size);
    REQUIRE(recv(ends[0][1], buffer, size, MSG_WAITALL) == size);
}

/* Returns at a message that does not start with zero. */
static void echo(void) {
    while (recv(ends[1][0], buffer, size, MSG_WAITALL) == size && !buffer[0])
        REQUIRE(write(ends[1][0], buffer, size) == size);
}

/* Returns how many bytes this member read. */
static double flood(int me, double seconds) {
    struct pollfd links[OTHERS];
    for (int i = 0; i < OTHERS; i++)
        links[i] = (struct pollfd){ends[me][(me + 1 + i) % MEMBERS], POLLIN | POLLOUT};
    double bytes = 0;
    for (double end = now() + seconds; now() < end && poll(links, OTHERS, 100) >= 0;) {
        for (struct pollfd *link = links; link < links + OTHERS; link++) {
            if (link->revents & POLLOUT) send(link->fd, buffer, sizeof buffer, MSG_DONTWAIT);
            if (link->revents & POLLIN) bytes += read(link->fd, buffer, sizeof buffer);
        }
    }
    return bytes;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    size = atoi(argv[1]);
    double seconds = atof(argv[2]);
    REQUIRE(0 < size && size <= (ssize_t)sizeof buffer);
    for (int a = 0; a < MEMBERS; a++)
        for (int b = 0; b < a; b++) link_up(a, b);

    if (!fork()) return echo(), 0;
    char stop[sizeof buffer] = {1};
    printf("{");
    print_latency(round_trip);
    fflush(stdout);
    REQUIRE(write(ends[0][1], stop, size) == size && wait(NULL) > 0);

    /* Each child passes its count on through a pipe. */
    int counts[2];
    REQUIRE(!pipe(counts));
    double bytes, total = 0;
    for (int me = 0; me < MEMBERS; me++) {
        if (fork()) continue;
        bytes = flood(me, seconds);
        return write(counts[1], &bytes, sizeof bytes) != sizeof bytes;
    }
    close(counts[1]);
    while (read(counts[0], &bytes, sizeof bytes) == sizeof bytes) total += bytes;
    /* A message is read by two members, and is one delivery at each of the three. */
    printf(", \"deliveries_per_second\": %.0f}\n", total / OTHERS / size / seconds);
}
