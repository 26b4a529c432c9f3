#include "token/object/key.h"

#include "common/handles.h"
#include "common/log.h"
#include "token/supervisor.h"

#include <stdlib.h>

CK_RV key_new(struct application *application, const struct store_token *token,
              const struct object_kind *kind, const struct attrs *attrs, CK_ULONG *handle)
{
    const struct supervisor *supervisor = application->limits.supervisor;
    struct key *key = malloc(sizeof *key);
    if (!key)
        return fail(CKR_HOST_MEMORY, "no memory for a key");
    *key = (struct key){ .family = kind->family, .owners = 1 };
    CK_RV rv = kind->family->prepare(application->backend, attrs, &key->material);
    if (rv == CKR_OK && supervisor &&
        !(key->usage = supervisor->open_usage(application->limits.context, token, kind, attrs)))
        rv = fail(CKR_HOST_MEMORY, "no memory to count the uses of a key");
    if (rv == CKR_OK)
        rv = handles_add(application->keys, key, CKR_DEVICE_MEMORY, &key->handle);
    *handle = key->handle;
    if (rv == CKR_OK)
        handles_unpin(application->keys, *handle);
    else
        key_destroy(key);
    return rv;
}

void key_rename(struct application *application, CK_ULONG handle, const struct object_kind *kind,
                const struct attrs *attrs)
{
    const struct key *key = handles_pin(application->keys, handle);
    if (!key)
        return;
    if (key->usage)
        key->usage->supervisor->rename_usage(key->usage, kind, attrs);
    handles_unpin(application->keys, handle);
}

CK_ULONG key_share(struct application *application, CK_ULONG handle)
{
    struct key *key = handles_pin(application->keys, handle);
    if (!key)
        return 0;
    size_t owners = key->owners;
    while (owners > 0 && !atomic_compare_exchange_weak(&key->owners, &owners, owners + 1))
        continue;
    handles_unpin(application->keys, handle);
    return owners > 0 ? handle : 0;
}

void key_disown(struct application *application, CK_ULONG handle)
{
    struct key *key = handles_pin(application->keys, handle);
    if (!key)
        return;
    if (--key->owners == 0)
        handles_remove(application->keys, handle);
    handles_unpin(application->keys, handle);
}

void key_destroy(void *item)
{
    struct key *key = item;
    if (key->material)
        key->family->release(key->material);
    if (key->usage)
        key->usage->supervisor->close_usage(key->usage);
    free(key);
}
