#include "crypto/pin.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/random.h"

#include <argon2.h>
#include <sys/mman.h>

enum { DEFAULT_PASSES = 3 };

/* Only the builds of .ci/sanitizers lower this. */
#ifndef PIN_NEW_MEMORY_KIB
#define PIN_NEW_MEMORY_KIB PIN_MAX_MEMORY_KIB
#endif

CK_RV pin_parameters_new(struct pin_parameters *parameters)
{
    parameters->memory_kib = PIN_NEW_MEMORY_KIB;
    parameters->passes = DEFAULT_PASSES;
    return random_bytes(parameters->salt, sizeof parameters->salt);
}

bool pin_parameters_valid(const struct pin_parameters *parameters)
{
    return parameters->memory_kib >= ARGON2_MIN_MEMORY && parameters->memory_kib <= PIN_MAX_MEMORY_KIB &&
           parameters->passes >= ARGON2_MIN_TIME && parameters->passes <= PIN_MAX_PASSES;
}

/*
 * The blocks yield the key, so they stay out of core dumps and forked children. Only a raised limit lets them
 * be locked in memory. libargon2 wipes them, and a mapping of their own goes straight back to the system.
 */
static int map_blocks(uint8_t **memory, size_t size)
{
    void *blocks = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    *memory = NULL;
    if (blocks == MAP_FAILED)
        return ARGON2_MEMORY_ALLOCATION_ERROR;
    (void)madvise(blocks, size, MADV_DONTDUMP);
    (void)madvise(blocks, size, MADV_DONTFORK);
    (void)mlock(blocks, size);
    *memory = blocks;
    return ARGON2_OK;
}

static void unmap_blocks(uint8_t *memory, size_t size)
{
    (void)munmap(memory, size);
}

CK_RV pin_stretch(const struct pin_parameters *parameters, const void *pin, size_t size,
                  uint8_t key[PIN_KEY_SIZE])
{
    if (!pin_parameters_valid(parameters) || size > UINT32_MAX)
        return fail(CKR_ARGUMENTS_BAD, "the PIN or its Argon2id parameters are out of range");

    /* libargon2 writes to the password only if a flag asks it to, and never to the salt. */
    argon2_context context = {
        .out = key,
        .outlen = PIN_KEY_SIZE,
        .pwd = (uint8_t *)pin,
        .pwdlen = (uint32_t)size,
        .salt = (uint8_t *)parameters->salt,
        .saltlen = PIN_SALT_SIZE,
        .t_cost = parameters->passes,
        .m_cost = parameters->memory_kib,
        .lanes = 1,
        .threads = 1,
        .version = ARGON2_VERSION_13,
        .allocate_cbk = map_blocks,
        .free_cbk = unmap_blocks,
    };
    int status = argon2id_ctx(&context);
    secret_wipe_stack(SECRET_STACK_DEEP);
    if (status == ARGON2_OK)
        return CKR_OK;
    return fail(status == ARGON2_MEMORY_ALLOCATION_ERROR ? CKR_HOST_MEMORY : CKR_FUNCTION_FAILED,
                "Argon2id failed: %s", argon2_error_message(status));
}
