/* Latency, timed as `ordercast bench` times it. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Repeats `trip` for a second after a warm-up, and prints two fields of a JSON object. */
static void print_latency(void (*trip)(void)) {
    enum { MOST = 1 << 20 };
    static double micros[MOST];
    size_t count = 0;
    for (double end = now() + 0.1; now() < end;) trip();
    for (double end = now() + 1; count == 0 || (count < MOST && now() < end); count++) {
        double start = now();
        trip();
        micros[count] = (now() - start) * 1e6;
    }
    qsort(micros, count, sizeof *micros, ascending);
    printf("\"latency_p50_us\": %.1f, \"latency_p99_us\": %.1f", micros[count / 2],
           micros[count * 99 / 100]);
}
