#include "daemon/server.h"

#include "common/escape.h"
#include "common/threads.h"
#include "daemon/audit/keys.h"
#include "remote/tls/certificates.h"
#include "store/resumption.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A call whose two ends spin takes two, and leaves as many to the rest of the machine. */
enum { CORES_FOR_EACH_SPINNER = 4 };

struct server *server_new(const struct config *config, char problem[CONFIG_PROBLEM_SIZE])
{
    struct server *server = aligned_alloc(alignof(struct server), sizeof *server);
    snprintf(problem, CONFIG_PROBLEM_SIZE, "out of memory");
    if (!server)
        return NULL;
    *server = (struct server){ .refresh_lock = PTHREAD_MUTEX_INITIALIZER,
                               .clients_lock = PTHREAD_MUTEX_INITIALIZER,
                               .cores = threads_count_cores() };
    struct config settings = *config;
    settings.gpus = config->gpus ? config->gpus : CONFIG_MOST_GPUS;
    metrics_init(&server->metrics);
    if (access_init(&server->access, config, problem) &&
        (config->listen[0] == '\0' || (server->certificates = certificates_load(config, false, problem))) &&
        (server->audit_log = audit_log_open(config, problem)) &&
        (server->audit_keys = audit_keys_start(server->audit_log, server->cores))) {
        problem[0] = '\0';
        log_capture(problem, CONFIG_PROBLEM_SIZE);
        CK_RV rv = backend_open(&settings, true, &server->backend);
        log_capture(NULL, 0);
        if (rv == CKR_OK) {
            server->config = &server->backend->config;
            store_allow_resumption(server->backend->store);
            return server;
        }
    }
    server_free(server);
    return NULL;
}

void server_free(struct server *server)
{
    certificates_free(server->certificates);
    backend_close(server->backend);
    audit_keys_stop(server->audit_keys);
    audit_log_close(server->audit_log);
    access_clear(&server->access);
    pthread_mutex_destroy(&server->refresh_lock);
    pthread_mutex_destroy(&server->clients_lock);
    free(server);
}

bool server_has_cores_to_spare(const struct server *server)
{
    return (server->active + (server->active == 0)) * CORES_FOR_EACH_SPINNER <= server->cores;
}

void server_say(const char *format, ...)
{
    char text[2 * CONFIG_PROBLEM_SIZE], safe[ESCAPED_SIZE(sizeof text)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    escape_terminal(safe, sizeof safe, text, strlen(text));
    fprintf(stderr, "gpuhsmd: %s\n", safe);
}
