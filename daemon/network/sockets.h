/* Listening on TCP. */
#ifndef DAEMON_NETWORK_SOCKETS_H
#define DAEMON_NETWORK_SOCKETS_H

#include <stdbool.h>
#include <sys/socket.h>

enum { SOCKETS_MOST = 16, SOCKETS_NAME_SIZE = 80 };

struct sockets {
    size_t count;
    int of[SOCKETS_MOST]; /* they do not block */
};

/* On every address of a list of HOST:PORT, which may be empty. It says where, or else why not. */
bool sockets_listen(struct sockets *sockets, const char *list, const char *protocol);

/* Also after a failure. */
void sockets_close(struct sockets *sockets);

/* For any kind of listener. -1 if none waits, or after a pause if descriptors have run out. from may be NULL.
 */
int sockets_accept(int listener, struct sockaddr_storage *from);

/* As ADDRESS:PORT. Returns name. */
const char *sockets_name(const struct sockaddr_storage *address, char name[SOCKETS_NAME_SIZE]);

#endif
