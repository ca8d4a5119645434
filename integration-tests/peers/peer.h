/* What the workload in member.c needs from the client of a peer. */

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

enum { MEMBERS = 3 };

#define REQUIRE(condition)                                                         \
    do {                                                                           \
        if (!(condition)) {                                                        \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                               \
        }                                                                          \
    } while (0)

/* Returns once this member would get whatever any member sends. */
void peer_join(int me);

/* Offers a message to the group, and says whether there was room. With `urgent`, the client
 * does not wait for more messages to batch it with. */
bool peer_send(const void *message, size_t size, bool urgent);

/* Passes what is ready to `deliver`, after waiting at most this long for the first. */
void peer_poll(int wait_ms);

void deliver(const void *message);
