#include "daemon/listener.h"

#include "daemon/server.h"
#include "remote/transport.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* As in sd_listen_fds(3). */
enum { FIRST_PASSED = 3 };

static bool socket_is_passed(void)
{
    const char *pid = getenv("LISTEN_PID");
    return pid && strtol(pid, NULL, 10) == getpid();
}

static bool has_option(int socket, int name, int wanted)
{
    int value = 0;
    return getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){ sizeof value }) == 0 && value == wanted;
}

static bool adopt(int socket)
{
    const char *count = getenv("LISTEN_FDS");
    if (count && strcmp(count, "1") == 0 && has_option(socket, SO_DOMAIN, AF_UNIX) &&
        has_option(socket, SO_TYPE, SOCK_STREAM) && has_option(socket, SO_ACCEPTCONN, 1) &&
        fcntl(socket, F_SETFD, FD_CLOEXEC) == 0 && fcntl(socket, F_SETFL, O_NONBLOCK) == 0)
        return true;
    server_say("socket activation must pass exactly one listening Unix stream socket");
    return false;
}

/* The lock file stays: removing it would let two daemons hold two. */
static bool take_lock(struct listener *listener)
{
    char path[CONFIG_PATH_SIZE + sizeof ".lock"];
    snprintf(path, sizeof path, "%s.lock", listener->path);
    listener->lock = open(path, O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (listener->lock >= 0 && flock(listener->lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        server_say("another daemon is serving %s", listener->path);
    else
        server_say("cannot make %s: %m", path);
    return false;
}

/* Only a socket that nobody listens on is removed. */
static bool clear_path(const char *path, const struct sockaddr_un *address)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return true;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool stale = S_ISSOCK(status.st_mode) && probe >= 0 &&
                 connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
                 errno == ECONNREFUSED;
    if (probe >= 0)
        close(probe);
    if (stale)
        unlink(path);
    else
        server_say("%s %s", path, S_ISSOCK(status.st_mode) ? "is in use" : "exists, and is no socket");
    return stale;
}

static bool bind_and_listen(struct listener *listener, const struct sockaddr_un *address, bool shared)
{
    listener->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    mode_t mask = umask(shared ? S_IXUSR | S_IXGRP | S_IXOTH : S_IXUSR | S_IRWXG | S_IRWXO);
    bool bound = listener->socket >= 0 &&
                 bind(listener->socket, (const struct sockaddr *)address, sizeof *address) == 0;
    umask(mask);
    if (bound && listen(listener->socket, SOMAXCONN) == 0)
        return true;
    server_say("cannot listen on %s: %m", listener->path);
    return false;
}

bool listener_open(struct listener *listener, const char *path, bool shared)
{
    struct sockaddr_un address;
    if (socket_is_passed()) {
        *listener = (struct listener){ FIRST_PASSED, -1, NULL };
        return adopt(listener->socket);
    }
    *listener = (struct listener){ -1, -1, path[0] ? path : NULL };
    return !listener->path || (transport_address(path, &address) && take_lock(listener) &&
                               clear_path(path, &address) && bind_and_listen(listener, &address, shared));
}

void listener_close(const struct listener *listener)
{
    close(listener->socket);
    if (!listener->path)
        return;
    unlink(listener->path);
    close(listener->lock);
}
