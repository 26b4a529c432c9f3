/* The transport: bytes over a Unix stream socket, with deadlines on the monotonic clock. No call raises
 * SIGPIPE. */
#ifndef REMOTE_TRANSPORT_H
#define REMOTE_TRANSPORT_H

#include "common/buffer.h"

#include <sys/un.h>

/* After TRANSPORT_TIMED_OUT, a call can be repeated and goes on where it was. */
enum transport_status { TRANSPORT_DONE, TRANSPORT_TIMED_OUT, TRANSPORT_BROKEN };

/* False if the path is too long. */
bool transport_address(const char *path, struct sockaddr_un *address);

/* Waits at most this many nanoseconds for a listener that is behind. On failure errno says why. */
bool transport_connect(int socket, const char *path, uint64_t timeout);

/* Sends the buffer from *sent on. */
enum transport_status transport_send(int socket, const struct buffer *bytes, size_t *sent, uint64_t deadline);

/* Appends until the buffer holds at least `wanted` bytes. It takes more if they are there and fit. */
enum transport_status transport_receive(int socket, struct buffer *bytes, size_t wanted, uint64_t deadline);

/* Returns when there is something to receive or the deadline has passed, and does not sleep. */
void transport_spin(int socket, uint64_t deadline);

/* Reads this many bytes and forgets them. */
enum transport_status transport_skip(int socket, size_t size, uint64_t deadline);

#endif
