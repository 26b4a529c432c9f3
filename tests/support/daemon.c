#include "tests/support/daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

bool daemon_is_wanted(void)
{
    const char *wanted = getenv("TEST_DAEMON");
    return wanted && *wanted;
}

/* Allocates nothing, since the parent may have threads. */
static void run_daemon(void *argument)
{
    const struct daemon *daemon = argument;
    CHECK(dup2(open(daemon->log, O_WRONLY | O_APPEND | O_CLOEXEC), STDERR_FILENO) >= 0);
    if (daemon->address)
        execl(daemon->program, "gpuhsmd", "--socket", daemon->socket, "--store", daemon->store, "--listen",
              daemon->address, "--tls-cert", daemon->identity->certificate_path, "--tls-key",
              daemon->identity->key_path, "--tls-ca", daemon->authority->certificate_path, (char *)NULL);
    else
        execl(daemon->program, "gpuhsmd", "--socket", daemon->socket, "--store", daemon->store, (char *)NULL);
    FAIL("cannot run %s: %m", daemon->program);
}

const char *daemon_log(const struct daemon *daemon)
{
    struct stat status;
    int descriptor = open(daemon->log, O_RDONLY | O_CLOEXEC);
    CHECK(descriptor >= 0 && fstat(descriptor, &status) == 0);
    char *text = test_alloc((size_t)status.st_size + 1);
    CHECK_EQ(read(descriptor, text, (size_t)status.st_size), status.st_size);
    close(descriptor);
    return text;
}

int daemon_connect(const struct daemon *daemon)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(descriptor >= 0);
    snprintf(address.sun_path, sizeof address.sun_path, "%s", daemon->socket);
    if (connect(descriptor, (struct sockaddr *)&address, sizeof address) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

void daemon_start_again(struct daemon *daemon)
{
    size_t before = strlen(daemon_log(daemon));
    daemon->pid = test_fork(run_daemon, daemon);
    while (!strstr(daemon_log(daemon) + before, "gpuhsmd: serving")) {
        if (waitpid(daemon->pid, NULL, WNOHANG) != 0) {
            daemon->pid = 0;
            FAIL("the daemon did not start:\n%s", daemon_log(daemon));
        }
        usleep(2000);
    }
}

void daemon_stop(struct daemon *daemon, int signal)
{
    pid_t pid = daemon->pid;
    int status = 0;
    daemon->pid = 0;
    /* Never after it begins to exit: SIGCONT would cancel the stop that LeakSanitizer then waits for. */
    if (signal == SIGTERM)
        CHECK_EQ(kill(pid, SIGCONT), 0);
    CHECK_EQ(kill(pid, signal), 0);
    CHECK_EQ(waitpid(pid, &status, 0), pid);
    const char *log = daemon_log(daemon);
    size_t size = strlen(log), shown = size < 3500 ? size : 3500;
    CHECK_MSG(status == (signal == SIGKILL ? SIGKILL : 0), "the daemon ended with %#x:\n%s", status,
              log + size - shown);
}

static void stop_if_running(void *argument)
{
    struct daemon *daemon = argument;
    if (daemon->pid)
        daemon_stop(daemon, SIGTERM);
}

const char *daemon_address(const struct daemon *daemon, const char *protocol)
{
    const char *words = test_format("listening for %s on ", protocol),
               *found = strstr(daemon_log(daemon), words);
    CHECK(found);
    found += strlen(words);
    return test_format("%.*s", (int)strcspn(found, "\n"), found);
}

struct daemon *daemon_start_tls(const char *store, const char *address, const struct identity *identity,
                                const struct identity *authority)
{
    const char *folder = test_scratch_dir(), *module = test_module_path(), *slash = strrchr(module, '/');
    CHECK(slash);
    struct daemon *daemon = test_alloc(sizeof *daemon);
    *daemon = (struct daemon){ .program = test_format("%.*s/../gpuhsmd", (int)(slash - module), module),
                               .store = store,
                               .socket = test_format("%s/socket", folder),
                               .log = test_format("%s/log", folder),
                               .address = address,
                               .identity = identity,
                               .authority = authority };
    CHECK_EQ(chmod(folder, S_IRWXU | S_IXGRP | S_IXOTH), 0);
    CHECK_EQ(close(creat(daemon->log, S_IRUSR | S_IWUSR)), 0);
    test_defer(stop_if_running, daemon);
    test_setenv("GPUHSM_SOCKET", daemon->socket);
    daemon_start_again(daemon);
    if (address)
        daemon->address = daemon_address(daemon, "TLS");
    test_setenv("GPUHSM_SERVERS", daemon->address);
    return daemon;
}

struct daemon *daemon_start_for_remote_client(const char *store, const char *label)
{
    const struct identity *authority = IDENTITY(NULL, "authority", .is_authority = true);
    identity_use(IDENTITY(authority, "web"), authority);
    test_setenv("GPUHSM_ALLOW", test_format("cn=web: %s", label));
    return daemon_start_tls(store, "127.0.0.1:0", IDENTITY(authority, "host", .hosts = LOOPBACK_NAMES),
                            authority);
}

struct daemon *daemon_start(const char *store)
{
    return daemon_start_tls(store, NULL, NULL, NULL);
}
