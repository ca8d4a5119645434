/* Loopback TCP with no protocol on it: the round trip of one message between two processes, and
 * then three processes that each write messages to the other two, 64 KiB at a time.
 *
 * Usage: tcp SIZE SECONDS [RATE]. It prints one JSON object. With a rate, the three offer that many
 * messages a second in all, as `ordercast bench --rate` does, and each is timed until a peer has it. */

#define _GNU_SOURCE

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

/* Returns the p99 of the delays, in µs. All the messages of one read count as late as they then are. */
static double pace(int me, double start, double seconds, double rate) {
    enum { LATEST = 1 << 20 };
    static long counts[LATEST];
    struct pollfd links[OTHERS];
    long sent[OTHERS] = {0}, received[OTHERS] = {0}, timed = 0;
    for (int i = 0; i < OTHERS; i++) links[i] = (struct pollfd){ends[me][(me + 1 + i) % MEMBERS], POLLIN};
    for (double tick = start; now() < start + seconds;) {
        double wait = tick - now();
        ppoll(links, OTHERS, &(struct timespec){0, wait > 0 ? wait * 1e9 : 0}, NULL);
        bool is_due = now() >= tick;
        if (is_due) tick = now() + 100e-6;
        for (int i = 0; i < OTHERS; i++) {
            long due = is_due ? (long)((now() - start) * rate) * size - sent[i] : 0, moved;
            if (due > (long)sizeof buffer) due = sizeof buffer;
            if (due > 0 && (moved = send(links[i].fd, buffer, due, MSG_DONTWAIT)) > 0) sent[i] += moved;
            if (!(links[i].revents & POLLIN) || (moved = read(links[i].fd, buffer, sizeof buffer)) <= 0) continue;
            double elapsed = now() - start;
            for (long n = received[i] / size; n < (received[i] + moved) / size; n++, timed++) {
                long micros = (elapsed - n / rate) * 1e6;
                counts[micros < 0 ? 0 : micros < LATEST ? micros : LATEST - 1]++;
            }
            received[i] += moved;
        }
    }
    long micros = 0;
    for (long below = counts[0]; below < timed * 0.99;) below += counts[++micros];
    return micros;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3 || argc == 4);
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

    /* Each child passes its figure on through a pipe. */
    int figures[2];
    REQUIRE(!pipe(figures));
    double figure, total = 0, worst = 0, start = now() + 0.1;
    for (int me = 0; me < MEMBERS; me++) {
        if (fork()) continue;
        figure = argc == 3 ? flood(me, seconds) : pace(me, start, seconds, atof(argv[3]) / MEMBERS);
        return write(figures[1], &figure, sizeof figure) != sizeof figure;
    }
    close(figures[1]);
    while (read(figures[0], &figure, sizeof figure) == sizeof figure) {
        total += figure;
        worst = figure > worst ? figure : worst;
    }
    if (argc == 4) return printf(", \"loaded_p99_us\": %.0f}\n", worst), 0;
    /* A message is read by two members, and is one delivery at each of the three. */
    printf(", \"deliveries_per_second\": %.0f}\n", total / OTHERS / size / seconds);
}
