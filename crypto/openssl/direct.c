#include "crypto/openssl/direct.h"

#include "common/log.h"
#include "crypto/openssl/context.h"

#include <openssl/objects.h>
#include <openssl/provider.h>
#include <stdbool.h>
#include <string.h>

/*
 * NULL where the library has no ENGINEs, as from OpenSSL 4. The headers cannot tell: some distributions hide
 * engine.h and keep the functions.
 */
struct engine_st;
__attribute__((weak)) struct engine_st *ENGINE_get_digest_engine(int nid);
__attribute__((weak)) struct engine_st *ENGINE_get_cipher_engine(int nid);
__attribute__((weak)) int ENGINE_finish(struct engine_st *engine);

/* Names are separated by colons. */
static bool is_among(const char *name, const char *names)
{
    size_t length = strlen(name);
    for (const char *at = strstr(names, name); at; at = strstr(at + 1, name))
        if ((at == names || at[-1] == ':') && (at[length] == ':' || at[length] == '\0'))
            return true;
    return false;
}

static const OSSL_DISPATCH *look_up(const struct direct_algorithm *algorithm)
{
    int no_cache = 0;
    const OSSL_ALGORITHM *offered =
        OSSL_PROVIDER_query_operation(crypto_context_provider(), algorithm->operation, &no_cache);
    for (; offered && offered->algorithm_names; offered++)
        if (is_among(algorithm->name, offered->algorithm_names))
            return offered->implementation;
    return NULL;
}

const OSSL_DISPATCH *direct_function(struct direct_algorithm *algorithm, int function)
{
    static const OSSL_DISPATCH absent = { 0, NULL };
    const OSSL_DISPATCH *entry = algorithm->functions;
    if (!entry)
        algorithm->functions = entry = look_up(algorithm);
    for (; entry && entry->function_id != 0; entry++)
        if (entry->function_id == function)
            return entry;
    return &absent;
}

void *direct_provider_context(void)
{
    return OSSL_PROVIDER_get0_provider_ctx(crypto_context_provider());
}

static CK_RV check_no_engine(struct engine_st *(*find)(int nid), int nid, const char *algorithm)
{
    if (!find)
        return CKR_OK;
    crypto_context_enter();
    struct engine_st *engine = find(nid);
    if (engine)
        ENGINE_finish(engine);
    crypto_context_leave();
    if (engine)
        return fail(CKR_FUNCTION_FAILED,
                    "the application's ENGINE has taken over %s, and would see the key of %s",
                    OBJ_nid2sn(nid), algorithm);
    return CKR_OK;
}

CK_RV direct_check_hash(int nid, const char *algorithm)
{
    return check_no_engine(ENGINE_get_digest_engine, nid, algorithm);
}

CK_RV direct_check_cipher(int nid, const char *algorithm)
{
    return check_no_engine(ENGINE_get_cipher_engine, nid, algorithm);
}
