/* The names by which a client finds its token objects in a later daemon. */
#ifndef DAEMON_RESUMPTION_OBJECTS_H
#define DAEMON_RESUMPTION_OBJECTS_H

#include "remote/wire/objects.h"
#include "token/session.h"

/* name is a struct wire_object, as it travels. */
MUST_CHECK CK_RV resumption_find_object(struct session *session, struct bytes name, CK_OBJECT_HANDLE *found);

/* Names the objects in a reply. */
struct object_describer {
    struct wire_translator translator;
    struct application *application;
};

struct object_describer resumption_describer(struct application *application);

#endif
