#include "daemon/supervisor.h"

#include "daemon/audit/keys.h"

static enum permission permission(void *context, const uint8_t *label)
{
    struct client *client = context;
    return access_permission(&client->server->access, client_peer_for(client, label), label);
}

static bool logs_each(void *context, const uint8_t *label)
{
    struct client *client = context;
    return access_logs_each(&client->server->access, label);
}

static CK_RV may_try_pin(void *context, CK_SLOT_ID slot)
{
    struct client *client = context;
    return access_may_try_pin(&client->server->access, &client->peer, slot);
}

static void note_try(void *context, CK_SLOT_ID slot, bool right)
{
    struct client *client = context;
    access_note_try(&client->server->access, &client->peer, slot, right);
}

static bool confirm(void *context, uint64_t mark)
{
    struct client *client = context;
    return audit_log_confirm(client->server->audit_log, mark);
}

void supervisor_set_limits(struct client *client, struct application_limits *limits)
{
    static const struct supervisor supervisor = {
        .logs_each = logs_each,
        .may_try_pin = may_try_pin,
        .note_try = note_try,
        .open_usage = audit_keys_open,
        .rename_usage = audit_keys_rename,
        .count_usage = audit_keys_count,
        .close_usage = audit_keys_close,
        .log = audit_keys_log,
        .confirm = confirm,
    };
    limits->permission = access_is_owner(&client->server->access, &client->peer) ? NULL : permission;
    limits->supervisor = &supervisor;
    limits->context = client;
}
