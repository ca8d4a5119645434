/* A JetStream stream with three replicas in memory. Each member publishes to it and reads it with
 * an ordered consumer, through a server of its own. */

#include <nats/nats.h>

#include "peer.h"

static natsConnection *connection;
static jsCtx *stream;
static natsSubscription *subscription;

static void on_lost(jsCtx *context, jsPubAckErr *error, void *closure) {
    fprintf(stderr, "JetStream refused a message: %s\n", error->ErrText);
    exit(1);
}

static void create_stream(void) {
    jsStreamConfig config;
    jsStreamConfig_Init(&config);
    config.Name = "bench";
    config.Storage = js_MemoryStorage;
    config.Replicas = MEMBERS;
    /* This fails until the servers have elected a leader. */
    while (js_AddStream(NULL, stream, &config, NULL, NULL) != NATS_OK) nats_Sleep(100);
}

void peer_join(int me) {
    char url[32];
    snprintf(url, sizeof url, "nats://127.0.0.1:%d", 4220 + me);
    while (natsConnection_ConnectTo(&connection, url) != NATS_OK) nats_Sleep(50);

    jsOptions options;
    jsOptions_Init(&options);
    options.Wait = 1000;
    options.PublishAsync.MaxPending = atoi(getenv("MAX_PENDING"));
    options.PublishAsync.StallWait = 1;
    options.PublishAsync.ErrHandler = on_lost;
    REQUIRE(natsConnection_JetStream(&stream, connection, &options) == NATS_OK);
    if (me == 0) create_stream();

    jsSubOptions ordered;
    jsSubOptions_Init(&ordered);
    ordered.Ordered = true;
    while (js_SubscribeSync(&subscription, stream, "bench", NULL, &ordered, NULL) != NATS_OK)
        nats_Sleep(100);
    REQUIRE(natsSubscription_SetPendingLimits(subscription, -1, -1) == NATS_OK);
}

bool peer_send(const void *message, size_t size, bool urgent) {
    jsPubOptions patient = {.MaxWait = 30000};
    /* Of the two calls, only the synchronous one bypasses the client's flush timer. */
    natsStatus outcome = urgent ? js_Publish(NULL, stream, "bench", message, size, &patient, NULL)
                                : js_PublishAsync(stream, "bench", message, size, NULL);
    REQUIRE(outcome == NATS_OK || (outcome == NATS_TIMEOUT && !urgent));
    return outcome == NATS_OK;
}

void peer_poll(int wait_ms) {
    natsMsg *message;
    natsStatus outcome;
    while ((outcome = natsSubscription_NextMsg(&message, subscription, wait_ms)) == NATS_OK) {
        deliver(natsMsg_GetData(message));
        natsMsg_Destroy(message);
        wait_ms = 0;
    }
    REQUIRE(outcome == NATS_TIMEOUT);
}
