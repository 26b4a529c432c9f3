#include "tools/sign/item.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char no_memory[] = "out of memory";

bool item_fail(struct item *item, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (item->problem == NULL && vasprintf(&item->problem, format, arguments) < 0)
        item->problem = no_memory;
    va_end(arguments);
    return false;
}

void item_set_name(struct item *item, const char *name)
{
    if (name[0] != '\0' && (item->name = strdup(name)) == NULL)
        item_fail(item, "%s", no_memory);
}

void item_reset(struct item *item)
{
    if (item->problem != no_memory)
        free(item->problem);
    free(item->name);
    item->name = item->problem = NULL;
    item->mismatch = false;
}
