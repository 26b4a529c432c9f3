/* Lists of HOST:PORT, as the settings have them. An IPv6 address stands in brackets. */
#ifndef COMMON_NETWORK_ADDRESS_H
#define COMMON_NETWORK_ADDRESS_H

#include <stdbool.h>
#include <stddef.h>

enum { ADDRESS_HOST_SIZE = 256, ADDRESS_TEXT_SIZE = ADDRESS_HOST_SIZE + 8, ADDRESS_MOST = 128 };

struct address {
    char text[ADDRESS_TEXT_SIZE]; /* as it was written */
    char host[ADDRESS_HOST_SIZE]; /* empty for every address of this machine */
    char port[sizeof "65535"];
    const char *fault; /* what is wrong with the text, or NULL */
};

/* Takes the next of a list, or returns false at its end. Only a listener may have no host, or the port 0. */
bool address_next(const char **list, bool listens, struct address *address);

#endif
