#include "daemon/network/http.h"

#include "common/network/prometheus.h"
#include "pkcs11/vendor.h"
#include "remote/tls/certificates.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CONNECTIONS = 64, MOST_FROM_ONE_ADDRESS = 16, IDLE_SECONDS = 5 };

/* Why a load balancer should send no clients here, or NULL. Anyone may ask, so it gives no detail. */
static const char *find_illness(struct server *server)
{
    struct gpuhsm_status status = { .size = sizeof status };
    char problem[CONFIG_PROBLEM_SIZE];
    if (server->stopped_at)
        return "stopping";
    if (store_token_count(server->backend->store, &(uint32_t){ 0 }) != CKR_OK)
        return "the store cannot be read";
    vendor_fill_status(server->backend, false, &status);
    if (status.engine[0] == '\0')
        return "no engine can run";
    if (server->certificates && !certificates_are_current(server->certificates, problem))
        return "the certificate is out of date";
    return NULL;
}

static unsigned write_page(struct server *server, const char *method, const char *path, FILE *out)
{
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        fputs("only GET and HEAD are served\n", out);
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    }
    if (strcmp(path, "/health") == 0) {
        const char *illness = find_illness(server);
        fprintf(out, "%s\n", illness ? illness : "ok");
        return illness ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
    }
    if (strcmp(path, "/metrics") != 0) {
        fputs("only /metrics and /health are served\n", out);
        return MHD_HTTP_NOT_FOUND;
    }
    struct gpuhsm_status engines = { .size = sizeof engines };
    struct gpuhsm_daemon_status daemon;
    vendor_fill_status(server->backend, false, &engines);
    metrics_read(server, &daemon);
    prometheus_write(out, &engines, &daemon);
    return MHD_HTTP_OK;
}

/* It answers at the end of the headers, so the library reads no body and then closes the connection. */
static enum MHD_Result answer(void *server, struct MHD_Connection *connection, const char *path,
                              const char *method,
                              /* NOLINTNEXTLINE(readability-non-const-parameter): the type is the library's */
                              const char *version, const char *body, size_t *body_size, void **state)
{
    (void)version, (void)body, (void)body_size, (void)state;
    char *page = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&page, &size);
    if (!out)
        return MHD_NO;
    unsigned code = write_page(server, method, path, out);
    struct MHD_Response *response =
        fclose(out) == 0 ? MHD_create_response_from_buffer(size, page, MHD_RESPMEM_MUST_COPY) : NULL;
    free(page);
    if (!response)
        return MHD_NO;
    bool queued =
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/plain; version=0.0.4") &&
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD") &&
        MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return queued ? MHD_YES : MHD_NO;
}

bool http_start(struct http *http, struct server *server, struct sockets *sockets)
{
    for (; sockets->count > 0; sockets->count--, http->count++) {
        http->servers[http->count] = MHD_start_daemon(
            MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, server,
            MHD_OPTION_LISTEN_SOCKET, sockets->of[sockets->count - 1], MHD_OPTION_CONNECTION_LIMIT,
            (unsigned)MOST_CONNECTIONS, MHD_OPTION_PER_IP_CONNECTION_LIMIT, (unsigned)MOST_FROM_ONE_ADDRESS,
            MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
        if (!http->servers[http->count]) {
            server_say("cannot start serving HTTP");
            return false;
        }
    }
    return true;
}

void http_stop(struct http *http)
{
    while (http->count > 0)
        MHD_stop_daemon(http->servers[--http->count]);
}
