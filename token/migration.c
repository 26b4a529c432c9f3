#include "token/migration.h"

#include "common/log.h"
#include "common/threads.h"
#include "crypto/lattice/ml_dsa.h"
#include "store/import.h"
#include "token/backend.h"
#include "token/limits.h"
#include "token/login.h"
#include "token/mechanism/rsa.h"
#include "token/object/wrap_roles.h"
#include "token/operation/operation.h"
#include "token/slot.h"

#include <stdlib.h>
#include <string.h>

enum { FINGERPRINT_SIZE = 16, JOBS_AT_ONCE = 128 };

/* An object between its template and the import. Any thread may do the costly part. */
struct job {
    size_t index;
    const struct object_kind *kind;
    struct attrs attrs;
    struct attrs kept; /* those that are taken as given */
    CK_RV rv;
    char reason[256];
};

/* What is remembered of a public or private key until all have come. */
struct half {
    size_t index;
    uint8_t key[FINGERPRINT_SIZE];  /* of its public key */
    uint8_t name[FINGERPRINT_SIZE]; /* of its type and its id, or else its label */
    bool is_named, is_private, is_paired;
    bool wraps, decrypts; /* as RSA does */
    bool is_guarded;      /* its pair must keep those two roles apart */
};

struct migration {
    struct application *application;
    const struct gpuhsm_migration *source;
    struct store_import *import;
    struct half *halves;
    size_t half_count;

    struct job *jobs;
    size_t job_count;
    atomic_size_t jobs_taken;
    pthread_t caller;
};

/* The reason that the caller has just been given belongs to this object alone. */
static bool report(const struct migration *migration, size_t index, CK_RV finding)
{
    bool keep = migration->source->report(migration->source->context, index, finding);
    log_restart_capture();
    return keep;
}

/* ---- Each object */

/* Values that no template of C_CreateObject could give, or not in every form that other tokens hold. */
static bool is_taken_as_given(const struct attribute_rule *rule, struct bytes value)
{
    switch (rule->type) {
    case CKA_LOCAL:
    case CKA_ALWAYS_SENSITIVE:
    case CKA_NEVER_EXTRACTABLE:
    case CKA_TRUSTED:
        return value.size == sizeof(CK_BBOOL);
    case CKA_KEY_GEN_MECHANISM:
        return value.size == sizeof(CK_ULONG);
    case CKA_CHECK_VALUE:
        return true;
    default:
        return rule->form == FORM_DATE && value.size == sizeof(CK_DATE);
    }
}

static CK_RV read_template(struct template given, struct job *job)
{
    CK_ATTRIBUTE usual[LIMIT_TEMPLATE_LENGTH];
    struct template template = { usual, 0 };
    CK_RV rv = template_kind(given, &job->kind);
    for (size_t i = 0; rv == CKR_OK && i < given.length; i++) {
        const struct attribute_rule *rule = rules_find(job->kind, given.items[i].type);
        struct bytes value = template_value(&given.items[i]);
        if (!rule || !is_taken_as_given(rule, value))
            usual[template.length++] = given.items[i];
        else if (rule->form == FORM_ULONG)
            rv = attrs_set_ulongs(&job->kept, rule->type, value.data, value.size);
        else
            rv = attrs_set_bytes(&job->kept, rule->type, value.data, value.size);
    }
    return rv == CKR_OK ? template_apply(template, TEMPLATE_CREATE, false, job->kind, &job->attrs) : rv;
}

static CK_RV run_scheme(const struct mechanism *mechanism, enum function function, struct scheme_call call)
{
    struct operation operation = { .mechanism = mechanism, .function = function };
    CK_RV rv =
        mechanism->scheme->begin(&operation, &(CK_MECHANISM){ mechanism->type, NULL, 0 }, call.material);
    call.operation = &operation;
    if (rv == CKR_OK)
        rv = mechanism->scheme->finish(&call);
    operation_reset(&operation);
    return rv;
}

static CK_RV sign_and_verify(CK_MECHANISM_TYPE type, const void *material)
{
    static const uint8_t digest[32] = "a migrated key is tried on this";
    uint8_t signature[ML_DSA_MAX_SIGNATURE]; /* the longest of all */
    CK_ULONG size = sizeof signature;
    const struct mechanism *mechanism = NULL;
    struct scheme_call call = { .material = material,
                                .input = { digest, sizeof digest },
                                .output = { signature, &size } };
    CK_RV rv = mechanism_find(type, CKF_SIGN, &mechanism);
    if (rv == CKR_OK)
        rv = run_scheme(mechanism, FUNCTION_SIGN, call);
    call.signature = (struct bytes){ signature, size };
    if (rv == CKR_OK)
        return run_scheme(mechanism, FUNCTION_VERIFY, call);
    return rv == CKR_KEY_TYPE_INCONSISTENT ? CKR_OK : rv; /* X25519 or X448, as SoftHSM keeps them */
}

/*
 * Whatever uses the key allows. One that cannot sign has given its public key, and for ML-KEM libcrypto has
 * tried the two together.
 */
static CK_RV try_private_key(struct backend *backend, const struct object_kind *kind,
                             const struct attrs *attrs)
{
    static const struct {
        CK_KEY_TYPE key;
        CK_MECHANISM_TYPE mechanism;
    } trials[] = { { CKK_RSA, CKM_RSA_PKCS },
                   { CKK_EC, CKM_ECDSA },
                   { CKK_EC_EDWARDS, CKM_EDDSA },
                   { CKK_ML_DSA, CKM_HASH_ML_DSA_SHA256 } };
    void *material = NULL;
    struct attrs unlimited;
    CK_RV rv = attrs_copy(&unlimited, attrs);
    if (kind->subtype == CKK_RSA) /* it may bind the key to PSS */
        attrs_remove(&unlimited, CKA_PUBLIC_KEY_INFO);
    if (rv == CKR_OK)
        rv = kind->family->prepare(backend, &unlimited, &material);
    attrs_clear(&unlimited);
    for (size_t i = 0; rv == CKR_OK && i < sizeof trials / sizeof *trials; i++)
        if (trials[i].key == kind->subtype)
            rv = sign_and_verify(trials[i].mechanism, material);
    if (rv == CKR_OK)
        log_restart_capture();
    if (material)
        kind->family->release(material);
    return rv;
}

/* Whether the wrapping rules take it for a key of the token's own making, and not for an imported one. */
static bool was_made_inside(const struct attrs *attrs)
{
    return attrs_get_bool(attrs, CKA_LOCAL, false) || attrs_get_bool(attrs, CKA_ALWAYS_SENSITIVE, false);
}

static bool is_trusted(const struct attrs *attrs)
{
    return attrs_get_bool(attrs, CKA_TRUSTED, false);
}

/* What the wrapping rules take from a secret key, or CKR_OK. */
static CK_RV find_restriction(const struct attrs *attrs)
{
    static const CK_ATTRIBUTE_TYPE others[] = { CKA_ENCRYPT, CKA_DECRYPT, CKA_SIGN, CKA_VERIFY, CKA_DERIVE };
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (is_trusted(attrs) && wrap_roles_is_limited(attrs) && attrs_get_bool(attrs, others[i], false))
            return GPUHSM_ONLY_WRAPS;
    if (attrs_find(attrs, CKA_GPUHSM_WRAPS_NOTHING_SENSITIVE))
        return GPUHSM_WRAPS_NOTHING_SENSITIVE;
    return wrap_roles_has_both(attrs) ? GPUHSM_NEEDS_KEY_WRAP : CKR_OK;
}

/* Gives GPUHSM_UNVERIFIED, with all attributes set, if the check value is not that of the value. */
static CK_RV complete(struct backend *backend, struct job *job)
{
    struct attrs *attrs = &job->attrs;
    CK_RV rv = CKR_OK;
    if (job->kind->complete)
        rv = job->kind->complete == rsa_complete ? rsa_complete_for_trial(attrs) : job->kind->complete(attrs);
    struct bytes check = attr_bytes(&job->kept, CKA_CHECK_VALUE);
    bool differs = check.size > 0 && !attr_holds(attrs_find(attrs, CKA_CHECK_VALUE), check);
    for (size_t i = 0; rv == CKR_OK && i < job->kept.count; i++)
        rv = attrs_set(attrs, &job->kept.items[i]);
    if (rv == CKR_OK)
        rv = attrs_set_bool(attrs, CKA_TOKEN, true);
    if (rv == CKR_OK && job->kind->class == CKO_PRIVATE_KEY)
        rv = try_private_key(backend, job->kind, attrs);
    /* A trusted key needs no mark, because it cannot decrypt while it is trusted. */
    if (rv == CKR_OK && job->kind->class == CKO_SECRET_KEY && !is_trusted(attrs))
        rv = wrap_roles_separate(attrs, !was_made_inside(attrs));
    return rv == CKR_OK && differs ? fail(GPUHSM_UNVERIFIED, "it does not match its check value") : rv;
}

/* The calling thread takes no part, because its reasons go to a buffer of the application's. */
static void *complete_jobs(void *argument)
{
    struct migration *migration = argument;
    if (pthread_equal(pthread_self(), migration->caller))
        return NULL;
    for (size_t i; (i = migration->jobs_taken++) < migration->job_count;) {
        struct job *job = &migration->jobs[i];
        log_capture(job->reason, sizeof job->reason);
        job->rv = complete(migration->application->backend, job);
    }
    return NULL;
}

/* Mixes a value into a fingerprint that starts as zeroes. */
static void fingerprint_add(uint8_t fingerprint[FINGERPRINT_SIZE], struct bytes value)
{
    uint8_t hash[DIGEST_MAX_SIZE];
    digest_once(&digest_sha256, value.data, value.size, hash);
    for (size_t i = 0; i < FINGERPRINT_SIZE; i++)
        fingerprint[i] ^= hash[i];
}

static void add_half(struct migration *migration, size_t index, const struct object_kind *kind,
                     const struct attrs *attrs)
{
    struct half *half = &migration->halves[migration->half_count++];
    struct bytes id = attr_bytes(attrs, CKA_ID), name = id.size > 0 ? id : attr_bytes(attrs, CKA_LABEL);
    bool is_rsa = kind->subtype == CKK_RSA;
    *half = (struct half){
        .index = index,
        .is_named = name.size > 0,
        .is_private = kind->has_secrets,
        .wraps = is_rsa && attrs_get_bool(attrs, CKA_WRAP, false),
        .decrypts = is_rsa && kind->has_secrets && wrap_roles_can_decrypt(attrs),
        .is_guarded = was_made_inside(attrs) || is_trusted(attrs),
    };
    /* One half of an RSA key may be bound to PSS, and the other not. */
    fingerprint_add(half->key, attr_bytes(attrs, is_rsa ? CKA_MODULUS : CKA_PUBLIC_KEY_INFO));
    fingerprint_add(half->key, attr_bytes(attrs, CKA_PUBLIC_EXPONENT));
    fingerprint_add(half->name, name);
    fingerprint_add(half->name, attr_bytes(attrs, CKA_KEY_TYPE));
}

/* Only a lack of memory is an error. Any other fault is reported, and leaves the object out. */
static CK_RV end_job(struct migration *migration, const struct job *job)
{
    if (job->rv == CKR_HOST_MEMORY)
        return job->rv;
    if (job->rv != CKR_OK && (!report(migration, job->index, job->rv) || job->rv != GPUHSM_UNVERIFIED))
        return CKR_OK;
    if (job->kind->class == CKO_PRIVATE_KEY || job->kind->class == CKO_PUBLIC_KEY)
        add_half(migration, job->index, job->kind, &job->attrs);
    CK_RV restriction = find_restriction(&job->attrs);
    if (restriction != CKR_OK)
        report(migration, job->index, restriction);
    return store_import_set(migration->import, job->index, &job->attrs);
}

static void clear_job(struct job *job)
{
    attrs_clear(&job->attrs);
    attrs_clear(&job->kept);
    *job = (struct job){ 0 };
}

/* Takes the objects from first up to end. */
static CK_RV add_objects(struct migration *migration, size_t first, size_t end)
{
    const struct gpuhsm_migration *source = migration->source;
    struct backend *backend = migration->application->backend;
    CK_RV rv = CKR_OK;
    migration->job_count = 0;
    migration->jobs_taken = 0;
    for (size_t index = first; rv == CKR_OK && index < end; index++) {
        struct job *job = &migration->jobs[migration->job_count];
        struct gpuhsm_template object = { 0 };
        if (!source->get(source->context, index, &object) || !object.attributes)
            continue;
        job->index = index;
        if ((job->rv = read_template((struct template){ object.attributes, object.count }, job)) == CKR_OK) {
            migration->job_count++;
        } else {
            rv = end_job(migration, job);
            clear_job(job);
        }
    }
    if (backend->may_create_threads && migration->job_count > 1)
        threads_run_together(1 + threads_count_cores(), complete_jobs, migration);
    for (size_t i = 0; i < migration->job_count; i++) {
        struct job *job = &migration->jobs[i];
        if (rv == CKR_OK && i >= migration->jobs_taken)
            job->rv = complete(backend, job);
        else if (rv == CKR_OK && job->rv != CKR_OK)
            log_error("%s", job->reason);
        if (rv == CKR_OK)
            rv = end_job(migration, job);
        clear_job(job);
    }
    return rv;
}

/* ---- Pairs */

static int compare_keys(const void *a, const void *b)
{
    return memcmp(((const struct half *)a)->key, ((const struct half *)b)->key, FINGERPRINT_SIZE);
}

static int compare_names(const void *a, const void *b)
{
    return memcmp(((const struct half *)a)->name, ((const struct half *)b)->name, FINGERPRINT_SIZE);
}

static CK_RV restrict_wrapping(struct migration *migration, size_t index)
{
    struct attrs attrs = { 0 };
    CK_RV rv;
    if ((rv = store_import_get(migration->import, index, &attrs)) == CKR_OK &&
        (rv = attrs_set_bool(&attrs, CKA_GPUHSM_WRAPS_NOTHING_SENSITIVE, true)) == CKR_OK &&
        (rv = store_import_set(migration->import, index, &attrs)) == CKR_OK)
        report(migration, index, GPUHSM_WRAPS_NOTHING_SENSITIVE);
    attrs_clear(&attrs);
    return rv;
}

/* These halves have one public key. */
static CK_RV pair_up(struct migration *migration, struct half *first, struct half *end)
{
    bool has_half[2] = { false, false }, decrypts = false, guarded = false;
    CK_RV rv = CKR_OK;
    for (struct half *half = first; half < end; half++) {
        has_half[half->is_private] = true;
        decrypts |= half->decrypts;
        guarded |= half->is_guarded;
    }
    for (struct half *half = first; rv == CKR_OK && half < end; half++) {
        half->is_paired = has_half[!half->is_private];
        if (half->wraps && decrypts && guarded)
            rv = restrict_wrapping(migration, half->index);
    }
    return rv;
}

/* These halves have one name. Damage can turn a key into another, which only its other half shows. */
static CK_RV find_mismatches(struct migration *migration, struct half *first, struct half *end)
{
    bool has_single[2] = { false, false };
    for (struct half *half = first; half < end; half++)
        has_single[half->is_private] |= half->is_named && !half->is_paired;
    for (struct half *half = first; has_single[0] && has_single[1] && half < end; half++) {
        if (half->is_paired)
            continue;
        log_error("it does not match the %s key of the same name", half->is_private ? "public" : "private");
        if (!report(migration, half->index, GPUHSM_UNVERIFIED))
            store_import_remove(migration->import, half->index);
    }
    return CKR_OK;
}

static CK_RV for_each_group(struct migration *migration, int (*compare)(const void *, const void *),
                            CK_RV (*visit)(struct migration *, struct half *first, struct half *end))
{
    struct half *first = migration->halves, *last = first + migration->half_count;
    CK_RV rv = CKR_OK;
    qsort(first, migration->half_count, sizeof *first, compare);
    for (struct half *end = first; rv == CKR_OK && first < last; first = end) {
        while (end < last && compare(first, end) == 0)
            end++;
        rv = visit(migration, first, end);
    }
    return rv;
}

/* ---- The token */

static CK_RV collect(struct migration *migration)
{
    size_t count = migration->source->count;
    CK_RV rv = store_import_new(count, &migration->import);
    migration->halves = calloc(count + 1, sizeof *migration->halves);
    migration->jobs = calloc(JOBS_AT_ONCE, sizeof *migration->jobs);
    if (rv == CKR_OK && !(migration->halves && migration->jobs))
        rv = fail(CKR_HOST_MEMORY, "no memory for %zu objects", count);
    for (size_t i = 0; rv == CKR_OK && i < count; i += JOBS_AT_ONCE)
        rv = add_objects(migration, i, count - i < JOBS_AT_ONCE ? count : i + JOBS_AT_ONCE);
    if (rv == CKR_OK)
        rv = for_each_group(migration, compare_keys, pair_up);
    return rv == CKR_OK ? for_each_group(migration, compare_names, find_mismatches) : rv;
}

CK_RV migration_run(struct application *application, CK_SLOT_ID id, const struct gpuhsm_migration *source)
{
    struct migration migration = { .application = application, .source = source, .caller = pthread_self() };
    struct store_new_token token = {
        .slot = (uint32_t)id,
        .label = source->label,
        .serial = source->serial,
        .pins = { [STORE_SO] = source->so_pin, [STORE_USER] = source->pin },
        .pin_sizes = { [STORE_SO] = source->so_pin_size, [STORE_USER] = source->pin_size },
    };
    struct slot *slot = NULL;
    CK_RV rv = slot_get(application, id, &slot);
    for (size_t role = 0; rv == CKR_OK && role < STORE_ROLES; role++)
        rv = login_check_new_pin((struct bytes){ token.pins[role], token.pin_sizes[role] });
    if (rv != CKR_OK)
        return rv;
    if (source->count > LIMIT_OBJECT_HANDLES)
        return fail(CKR_ARGUMENTS_BAD, "a migration takes at most %d objects", LIMIT_OBJECT_HANDLES);
    if (slot->sessions > 0)
        return fail(CKR_SESSION_EXISTS, "close the sessions on slot %lu before migrating into it", id);

    if ((rv = collect(&migration)) == CKR_OK)
        rv = source->confirm(source->context) ? store_import_commit(slot->store, migration.import, &token)
                                              : CKR_FUNCTION_CANCELED;
    if (slot_refresh(slot) != CKR_OK)
        log_info("slot %lu will be read again at its next use", id);
    store_import_free(migration.import);
    free(migration.halves);
    free(migration.jobs);
    return rv;
}
