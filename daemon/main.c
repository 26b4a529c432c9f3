/* gpuhsmd (docs/reference/daemon.md). */
#include "daemon/acceptor.h"
#include "daemon/audit/log.h"
#include "daemon/client.h"
#include "daemon/listener.h"
#include "daemon/network/http.h"
#include "queue/queue.h"
#include "remote/tls/certificates.h"

#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { EXIT_USAGE = 2, GO_ON = -1 };

static const char help[] =
    "Usage: gpuhsmd --socket PATH --store DIR [OPTION...]\n"
    "Serve the tokens of a store, and the GPU, to many processes. A program uses\n"
    "them through libgpuhsm.so with GPUHSM_SOCKET=PATH, and cannot read their keys.\n"
    "\n"
    "  --socket PATH       Listen here; not needed with socket activation\n"
    "  --store DIR         The store\n"
    "  --audit FILE        Append the audit log here, and not to standard error\n"
    "  --conf FILE         Read the settings of gpuhsm.conf(5) from here\n"
    "  --listen HOST:PORT  Serve other machines over TLS, with these PEM files:\n"
    "  --tls-cert FILE       Its certificate, and any intermediate ones\n"
    "  --tls-key FILE        That certificate's key\n"
    "  --tls-ca FILE         The authorities that issue its clients' certificates\n"
    "  --http HOST:PORT    Serve /metrics and /health over plain HTTP\n"
    "  --help, --version\n"
    "\n"
    "It runs in the foreground. SIGHUP rereads the access rules and the certificates,\n"
    "and reopens the audit log. SIGTERM or SIGINT finishes the calls in flight and\n"
    "ends it; a second ends it at once.\n";

/* The first two take lists. Given again, they add to them. */
static bool set_option(int index, const char *value)
{
    static const char *const variables[] = { "GPUHSM_LISTEN",   "GPUHSM_HTTP",    "GPUHSM_SOCKET",
                                             "GPUHSM_STORE",    "GPUHSM_AUDIT",   "GPUHSM_CONF",
                                             "GPUHSM_TLS_CERT", "GPUHSM_TLS_KEY", "GPUHSM_TLS_CA" };
    static char lists[2][2 * CONFIG_LIST_SIZE];
    if (index < 2) {
        size_t used = strlen(lists[index]);
        snprintf(lists[index] + used, sizeof lists[index] - used, "%s%s", used ? "," : "", value);
        value = lists[index];
    }
    return setenv(variables[index], value, 1) == 0;
}

/* Each option stands for its setting's variable, so that the settings are read and checked in one place. */
static int read_options(int argc, char **argv)
{
    static const struct option options[] = {
        { "listen", required_argument, NULL, 's' },   { "http", required_argument, NULL, 's' },
        { "socket", required_argument, NULL, 's' },   { "store", required_argument, NULL, 's' },
        { "audit", required_argument, NULL, 's' },    { "conf", required_argument, NULL, 's' },
        { "tls-cert", required_argument, NULL, 's' }, { "tls-key", required_argument, NULL, 's' },
        { "tls-ca", required_argument, NULL, 's' },   { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'v' },        { 0 },
    };
    int letter, index = 0, at = optind;
    for (; (letter = getopt_long(argc, argv, "+:h", options, &index)) == 's' && optarg[0] != '\0';
         at = optind)
        if (!set_option(index, optarg))
            return EXIT_FAILURE;
    if (letter == 'h' || letter == 'v')
        return fputs(letter == 'h' ? help : "gpuhsmd " PACKAGE_VERSION "\n", stdout) < 0 ||
               fflush(stdout) != 0;
    if (letter == -1 && optind == argc)
        return GO_ON;
    if (letter == 's')
        server_say("--%s needs a value; try gpuhsmd --help", options[index].name);
    else
        server_say("\"%s\" %s; try gpuhsmd --help", argv[letter == -1 ? optind : at],
                   letter == ':' ? "needs a value" : "is no option");
    return EXIT_USAGE;
}

static void end_at_once(int number)
{
    _exit(128 + number);
}

/* Other processes of the same user can neither trace the daemon nor read its memory,
 * and it leaves no core. */
static void harden(void)
{
    struct rlimit limit;
    prctl(PR_SET_DUMPABLE, 0);
    umask(S_IRWXG | S_IRWXO);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

/*
 * A reader that stops must cost messages, and not the service. A pipe is opened anew where that is allowed,
 * so that its other writers still wait.
 */
static void unblock_standard_error(void)
{
    struct stat status;
    if (fstat(STDERR_FILENO, &status) != 0 || !(S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return;
    int own = open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    if (own >= 0) {
        dup2(own, STDERR_FILENO);
        close(own);
    }
    fcntl(STDERR_FILENO, F_SETFL, O_NONBLOCK);
}

static bool store_is_readable(struct server *server)
{
    char problem[CONFIG_PROBLEM_SIZE] = "";
    uint32_t tokens = 0;
    log_capture(problem, sizeof problem);
    CK_RV rv = store_token_count(server->backend->store, &tokens);
    log_capture(NULL, 0);
    if (rv != CKR_OK)
        server_say("cannot read the store: %s", problem);
    return rv == CKR_OK;
}

/* At once, unlike in a process: the daemon never forks, and the first burst should not wait for it. */
static bool start_engine(struct server *server)
{
    struct queue_status status;
    queue_get_status(server->backend->queue, true, &status);
    if (!status.engine)
        server_say("no engine can run: %s", status.problem);
    else
        server_say("serving %s with the %s engine%s%s", server->config->store, status.engine,
                   status.problem[0] ? "; no GPU: " : "", status.problem);
    return status.engine != NULL;
}

/* One that is out of date is bad only in place of a better one, or else the rules could not be reloaded. */
static bool read_certificates(struct server *server, const struct config *config, struct certificates **read,
                              char problem[CONFIG_PROBLEM_SIZE])
{
    return !server->certificates || ((*read = certificates_load(config, false, problem)) &&
                                     (!certificates_are_current(server->certificates, problem) ||
                                      certificates_are_current(*read, problem)));
}

/* The local clients are served all the same. */
static void warn_of_dates(struct server *server)
{
    char problem[CONFIG_PROBLEM_SIZE];
    if (server->certificates && !certificates_are_current(server->certificates, problem))
        server_say("remote clients will refuse this daemon: %s", problem);
}

/* Takes all that can change from the settings, or nothing. */
static bool take_settings(struct server *server, const struct listener *listener,
                          char problem[CONFIG_PROBLEM_SIZE])
{
    static struct config config;
    struct access_rules rules;
    struct certificates *certificates = NULL;
    if (!config_read(&config, problem) || !access_read_rules(&config, &rules, problem))
        return false;
    if (!read_certificates(server, &config, &certificates, problem) ||
        !audit_log_reopen(server->audit_log, &config, problem)) {
        certificates_free(certificates);
        free(rules.items);
        return false;
    }
    if (certificates)
        certificates_replace(server->certificates, certificates);
    bool was_shared = access_is_shared(&server->access);
    access_replace(&server->access, rules);
    store_invalidate(server->backend->store);
    log_set_level(config.log);
    if (listener->path && access_is_shared(&server->access) != was_shared &&
        chmod(listener->path, was_shared ? S_IRUSR | S_IWUSR : DEFFILEMODE) != 0)
        server_say("cannot change the mode of %s: %m", listener->path);
    return true;
}

static void reload(struct server *server, struct acceptor *acceptor, const struct listener *listener)
{
    char problem[CONFIG_PROBLEM_SIZE];
    bool taken = take_settings(server, listener, problem);
    json_t *line = line_new("reload", taken ? CKR_OK : CKR_FUNCTION_FAILED);
    server->metrics.reload_failed = !taken;
    if (taken) {
        acceptor_cut_off(acceptor);
        client_refresh_all(server);
    } else {
        line_set(line, "reason", line_text(problem, strlen(problem)));
    }
    audit_log_confirm(server->audit_log, audit_log_add(server->audit_log, line));
    access_warn_of_labels(&server->access.rules, server->backend->store);
    warn_of_dates(server);
    if (taken)
        server_say("reloaded the %srules and the audit log",
                   server->certificates ? "certificates, the " : "");
    else
        server_say("keeping the old %srules and audit log: %s", server->certificates ? "certificates, " : "",
                   problem);
}

/* Meanwhile it looks each second for keys that another process has destroyed directly in the store. */
static void await_ending(struct server *server, struct acceptor *acceptor, const struct listener *listener,
                         sigset_t signals)
{
    uint64_t refreshed = 0;
    sigaddset(&signals, SIGHUP);
    for (int taken;
         (taken = sigtimedwait(&signals, NULL, &(struct timespec){ .tv_sec = 1 })) < 0 || taken == SIGHUP;) {
        if (taken == SIGHUP)
            reload(server, acceptor, listener);
        const uint64_t generation = store_generation(server->backend->store);
        if (generation != refreshed)
            client_refresh_if_due(server);
        refreshed = generation;
    }
}

static bool open_sockets(const struct config *config, const struct listener *listener, struct sockets *tls,
                         struct sockets *http)
{
    if (listener->socket >= 0 || config->listen[0] != '\0')
        return sockets_listen(tls, config->listen, "TLS") && sockets_listen(http, config->http, "HTTP");
    server_say("there is no socket to serve; name one with --socket");
    return false;
}

static int serve(struct server *server)
{
    struct listener listener;
    struct sockets tls_sockets = { 0 }, http_sockets = { 0 };
    struct http http = { 0 };
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    pthread_sigmask(SIG_BLOCK, &endings, NULL);
    if (!listener_open(&listener, server->config->socket, access_is_shared(&server->access)))
        return EXIT_FAILURE;
    bool opened = open_sockets(server->config, &listener, &tls_sockets, &http_sockets);
    struct acceptor *acceptor = opened ? acceptor_start(server, listener.socket) : NULL;
    bool accepts = acceptor && (tls_sockets.count == 0 || acceptor_add_tls(acceptor, &tls_sockets));
    if (opened && !accepts)
        server_say("cannot start serving: %m");
    warn_of_dates(server);
    access_warn_of_labels(&server->access.rules, server->backend->store);
    bool served = accepts && start_engine(server) && http_start(&http, server, &http_sockets);
    if (served)
        await_ending(server, acceptor, &listener, endings);
    pthread_sigmask(SIG_UNBLOCK, &endings, NULL);
    if (acceptor)
        acceptor_stop(acceptor);
    http_stop(&http);
    sockets_close(&http_sockets);
    sockets_close(&tls_sockets);
    listener_close(&listener);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}

static struct server *prepare(void)
{
    static struct config config;
    char problem[CONFIG_PROBLEM_SIZE];
    struct server *server = NULL;
    if (!config_load(&config, problem))
        server_say("%s", problem);
    else if (config.store[0] == '\0')
        server_say("there is no store to serve; name one with --store");
    else if (!(server = server_new(&config, problem)))
        server_say("cannot start: %s", problem);
    return server;
}

int main(int argc, char **argv)
{
    int status = read_options(argc, argv);
    if (status != GO_ON)
        return status;
    harden();
    unblock_standard_error();
    if (getpid() == 1) { /* as in a container: the kernel then drops a signal that has no handler */
        signal(SIGTERM, end_at_once);
        signal(SIGINT, end_at_once);
    }
    sigset_t hangup; /* one that comes during the start waits, and one during the stop is dropped */
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &hangup, NULL);
    struct server *server = prepare();
    if (!server)
        return EXIT_FAILURE;
    status = store_is_readable(server) ? serve(server) : EXIT_FAILURE;
    server_free(server);
    return status;
}
