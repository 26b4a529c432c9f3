/* The transport: bytes over a Unix stream socket, with deadlines on the monotonic clock. No call raises
 * SIGPIPE. */
#ifndef REMOTE_TRANSPORT_H
#define REMOTE_TRANSPORT_H

#include "common/buffer.h"

#include <sys/un.h>

/* After CHANNEL_LATE, a call can be repeated and goes on where it was. */
enum channel_status { CHANNEL_DONE, CHANNEL_LATE, CHANNEL_BROKEN };

/* False if the path is too long. */
bool channel_address(const char *path, struct sockaddr_un *address);

/* Waits at most this many nanoseconds for a listener that is behind. On failure errno says why. */
bool channel_connect(int socket, const char *path, uint64_t patience);

/* Sends the buffer from *sent on. */
enum channel_status channel_send(int socket, const struct buffer *bytes, size_t *sent, uint64_t deadline);

/* Appends until the buffer holds at least `wanted` bytes. It takes more if they are there and fit. */
enum channel_status channel_receive(int socket, struct buffer *bytes, size_t wanted, uint64_t deadline);

/* Returns when there is something to receive or the deadline has passed, and does not sleep. */
void channel_spin(int socket, uint64_t deadline);

/* Reads this many bytes and forgets them. */
enum channel_status channel_skip(int socket, size_t size, uint64_t deadline);

#endif
