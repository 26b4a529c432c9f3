#include "daemon/resumption/logins.h"

#include "remote/wire/resumption.h"
#include "store/resumption.h"
#include "token/login.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(WIRE_IDENTITY_SIZE == STORE_INSTANCE_SIZE + STORE_SERIAL_SIZE, "they make the identity");

static void put_identity(struct buffer *out, const struct store_token *token)
{
    buffer_put(out, token->id.instance, sizeof token->id.instance);
    buffer_put(out, token->serial, sizeof token->serial);
}

static struct store_token token_of(struct slot *slot)
{
    pthread_mutex_lock(&slot->lock);
    struct store_token token = slot->token;
    pthread_mutex_unlock(&slot->lock);
    return token;
}

/* Also clears the answer. */
static CK_RV give(struct buffer *answer, struct output output)
{
    CK_RV rv = answer->failed ? fail(CKR_HOST_MEMORY, "no memory for an answer")
                              : output_put(output, answer->data, answer->size);
    buffer_clear(answer);
    return rv;
}

/* ---- Credentials. One is the secret, and then the claims: the slot, and the peer that logged in. */

enum { NAMES_ROOM = WIRE_MAX_CREDENTIAL - STORE_RESUMPTION_SIZE - 3 * sizeof(uint32_t) };

/* Groups that do not fit are left out. They matter only after the process has changed its user. */
static void put_claims(struct buffer *out, uint32_t slot, const struct peer *peer)
{
    size_t size = wire_at_most(peer->names_size, NAMES_ROOM);
    while (size > 0 && peer->names[size - 1] != '\0')
        size--;
    buffer_put_u32(out, slot);
    buffer_put_u32(out, (uint32_t)peer->pid);
    buffer_put_u32(out, peer->uid);
    buffer_put(out, peer->names, size);
}

CK_RV resumption_keep_login(struct client *client, struct session *session, struct output kept)
{
    struct buffer claims = { 0 }, answer = { 0 };
    struct view view;
    CK_RV rv = view_begin(session->slot, &view);
    struct store_token token = token_of(session->slot);
    put_claims(&claims, token.id.slot, client_peer_for(client, token.label));
    put_identity(&answer, &token);
    uint8_t *secret = buffer_extend(&answer, STORE_RESUMPTION_SIZE);
    if (rv == CKR_OK && (!secret || claims.failed))
        rv = fail(CKR_HOST_MEMORY, "no memory for a resumption secret");
    if (rv == CKR_OK)
        rv = store_resumption_make(&view.access, (struct reader){ .data = claims.data, .size = claims.size },
                                   secret);
    view_end(&view);
    buffer_put(&answer, claims.data, claims.size);
    if (rv == CKR_OK)
        rv = give(&answer, kept);
    buffer_clear(&claims);
    buffer_clear(&answer);
    return rv;
}

/* What a credential has proved. */
struct proof {
    struct store_token token;
    struct store_key *key;
    struct former_peer *former; /* NULL if the peer is still the one that logged in */
};

static CK_RV note_former(struct server *server, const struct peer *claimed, struct proof *proof)
{
    if (access_permission(&server->access, claimed, proof->token.label) == PERMIT_NOTHING)
        return fail(CKR_USER_NOT_LOGGED_IN, "the user who logged in may no longer use this token");
    struct former_peer *former = calloc(1, sizeof *former);
    if (!former || !peer_copy(&former->peer, claimed)) {
        free(former);
        return fail(CKR_HOST_MEMORY, "no memory to resume a login");
    }
    memcpy(former->label, proof->token.label, sizeof former->label);
    proof->former = former;
    return CKR_OK;
}

/* A credential serves the same user or the same process. Across namespaces a process's id is 0. */
static CK_RV prove(struct server *server, const struct peer *peer, struct bytes credential,
                   struct proof *proof)
{
    struct reader in = { .data = credential.data, .size = credential.data ? credential.size : 0 };
    const uint8_t *secret = reader_get(&in, STORE_RESUMPTION_SIZE);
    const struct reader claims = in;
    uint32_t slot = reader_get_u32(&in);
    struct peer claimed = { .pid = (pid_t)reader_get_u32(&in) };
    claimed.uid = reader_get_u32(&in);
    claimed.names = (char *)in.data;
    claimed.names_size = in.size;
    *proof = (struct proof){ 0 };
    if (in.failed || slot >= STORE_MAX_TOKENS || in.size == 0 || in.data[in.size - 1] != '\0')
        return fail(CKR_USER_NOT_LOGGED_IN, "the credential is malformed");
    bool same_user = strcmp(peer_name(&claimed), peer_name(peer)) == 0;
    if (!same_user && (peer->pid == 0 || peer->pid != claimed.pid))
        return fail(CKR_USER_NOT_LOGGED_IN, "the credential is that of another user and process");
    CK_RV rv =
        store_resumption_open(server->backend->store, slot, claims, secret, &proof->token, &proof->key);
    return rv == CKR_OK && !same_user ? note_former(server, &claimed, proof) : rv;
}

CK_RV resumption_vouch(struct server *server, const struct peer *peer, struct bytes credential,
                       struct former_peer **former)
{
    struct proof proof = { 0 };
    CK_RV rv = credential.size > 0 ? prove(server, peer, credential, &proof) : CKR_USER_NOT_LOGGED_IN;
    store_key_release(proof.key);
    *former = proof.former;
    return rv == CKR_OK && !proof.former ? CKR_USER_NOT_LOGGED_IN : rv;
}

/* ---- Sessions */

static CK_RV check_identity(const struct client *client, CK_SLOT_ID slot, struct bytes identity)
{
    struct store_token token = { 0 };
    struct buffer present = { 0 };
    if (!identity.data || slot >= STORE_MAX_TOKENS)
        return CKR_OK;
    CK_RV rv = store_token_read(client->server->backend->store, (uint32_t)slot, &token);
    if (rv != CKR_OK && rv != CKR_TOKEN_NOT_PRESENT)
        return rv;
    put_identity(&present, &token);
    if (present.failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to open a session");
    else if (present.size != identity.size || memcmp(present.data, identity.data, identity.size) != 0)
        rv =
            fail(CKR_DEVICE_REMOVED, "slot %lu does not hold the token that the session was opened on", slot);
    else
        rv = CKR_OK;
    buffer_clear(&present);
    return rv;
}

/* proof may be NULL. */
static CK_RV open_session(struct client *client, CK_SLOT_ID slot, CK_FLAGS flags, const struct proof *proof,
                          struct output opened)
{
    CK_SESSION_HANDLE handle = CK_INVALID_HANDLE;
    struct buffer answer = { 0 };
    CK_RV rv = session_open(client->application, slot, flags, &handle);
    struct session *session = rv == CKR_OK ? session_pin(client->application, handle) : NULL;
    if (!session)
        return rv == CKR_OK ? fail(CKR_SESSION_CLOSED, "another thread has closed all sessions") : rv;
    if (proof && (rv = login_resume(session, &proof->token.id, proof->key)) == CKR_USER_ALREADY_LOGGED_IN)
        rv = CKR_OK;
    if (rv == CKR_OK) {
        struct store_token token = token_of(session->slot);
        buffer_put_u64(&answer, handle);
        put_identity(&answer, &token);
        rv = give(&answer, opened);
    }
    if (rv != CKR_OK && session_close(session) != CKR_OK)
        log_debug("the session was closed already");
    session_unpin(session);
    return rv == CKR_USER_ANOTHER_ALREADY_LOGGED_IN ? CKR_USER_NOT_LOGGED_IN : rv;
}

CK_RV resumption_open_session(struct client *client, CK_SLOT_ID slot, CK_FLAGS flags, struct bytes identity,
                              struct output opened)
{
    CK_RV rv = check_identity(client, slot, identity);
    return rv == CKR_OK ? open_session(client, slot, flags, NULL, opened) : rv;
}

CK_RV resumption_log_in(struct client *client, CK_SLOT_ID slot, CK_FLAGS flags, struct bytes identity,
                        struct bytes credential, struct output opened)
{
    struct proof proof = { 0 };
    CK_RV rv = check_identity(client, slot, identity);
    if (rv == CKR_OK)
        rv = prove(client->server, &client->peer, credential, &proof);
    client_add_former_peer(client, proof.former);
    /* A copy of the token in another slot has the same instance. */
    if (rv == CKR_OK && proof.token.id.slot != slot)
        rv = fail(CKR_USER_NOT_LOGGED_IN, "the credential is that of another slot");
    if (rv == CKR_OK)
        rv = open_session(client, slot, flags, &proof, opened);
    store_key_release(proof.key);
    return rv;
}

/* ---- Stale logins */

struct census {
    CK_SLOT_ID slot;
    CK_ULONG stale;
};

static void count_if_stale(struct client *client, void *context)
{
    struct census *census = context;
    struct slot *slot = client->application->slots[census->slot];
    struct view view;
    if (!slot)
        return;
    census->stale += view_begin(slot, &view) == CKR_OK && store_login_is_stale(&view.access);
    view_end(&view);
}

CK_RV resumption_count_stale(struct client *client, CK_SLOT_ID slot, CK_ULONG *count)
{
    struct census census = { .slot = slot };
    CK_RV rv = slot_get(client->application, slot, &(struct slot *){ NULL });
    if (rv == CKR_OK)
        client_visit_all(client->server, count_if_stale, &census);
    if (count)
        *count = census.stale;
    return rv;
}
