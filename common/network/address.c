#include "common/network/address.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ", \t"
#define DIGITS "0123456789"
#define HOST_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_.:%"

static const char *split(struct address *address, bool listens)
{
    const char *host = address->text, *colon = strrchr(host, ':');
    if (strstr(host, "://"))
        return "is a URL; write only HOST:PORT";
    if (!colon || strchr(colon, ']'))
        return "has no port; write HOST:PORT";
    size_t size = (size_t)(colon - host), digits = strlen(colon + 1);
    if (host[0] == '[' && size > 2 && colon[-1] == ']') {
        host++;
        size -= 2;
    } else if (memchr(host, ':', size)) {
        return "has several colons; write an IPv6 address in brackets, as in [::1]:PORT";
    } else if (size == 1 && host[0] == '*') {
        size = 0;
    }
    unsigned long port = strtoul(colon + 1, NULL, 10);
    if (digits == 0 || digits >= sizeof address->port || strspn(colon + 1, DIGITS) < digits ||
        port > UINT16_MAX || (port == 0 && !listens))
        return "has no port from 1 to 65535";
    if (size >= sizeof address->host || strspn(host, HOST_CHARACTERS) < size || (size == 0 && !listens))
        return "has no host's name or address";
    memcpy(address->host, host, size);
    memcpy(address->port, colon + 1, digits);
    return NULL;
}

bool address_next(const char **list, bool listens, struct address *address)
{
    const char *start = *list + strspn(*list, SEPARATORS);
    size_t size = strcspn(start, SEPARATORS);
    *list = start + size;
    *address = (struct address){ 0 };
    snprintf(address->text, sizeof address->text, "%.*s", (int)size, start);
    address->fault = size < sizeof address->text ? split(address, listens) : "is too long";
    return size > 0;
}
