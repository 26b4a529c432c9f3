#include "tools/bench/workload.h"

#include "tools/command.h"
#include "tools/io/output.h"

#include <stdlib.h>
#include <string.h>

enum { MIN_EXAMPLES = 512 };

static bool make_example(void *argument, size_t index)
{
    const struct workload *workload = argument;
    struct example *example = &workload->examples[index];
    const struct key *key = &workload->keys[example->key = index % workload->key_count];
    bool encrypts = workload->operation == OPERATION_DECRYPT;
    EVP_PKEY_CTX *context = key_begin(key, encrypts ? OPERATION_ENCRYPT : OPERATION_SIGN);
    size_t size = sizeof(example->block);
    bool ok = context != NULL && message_make(example->message) &&
              (encrypts ? EVP_PKEY_encrypt : EVP_PKEY_sign)(context, example->block, &size, example->message,
                                                            MESSAGE_SIZE) > 0;

    example->message[MESSAGE_SIZE - 1] ^= workload_is_corrupted(workload, index);
    EVP_PKEY_CTX_free(context);
    return ok;
}

bool workload_make(struct workload *workload, const struct setting *setting, const struct key *keys)
{
    *workload = (struct workload){
        .operation = setting->operation,
        .keys = keys,
        .key_count = setting->keys,
        .block_size = setting->bits / 8,
        .mechanism = { CKM_RSA_PKCS, NULL, 0 },
        .oaep = { CKM_SHA_1, CKG_MGF1_SHA1, CKZ_DATA_SPECIFIED, NULL, 0 },
    };
    if (is_curve(setting->bits)) {
        workload->block_size = curve_signature_size(setting->bits);
        workload->mechanism.mechanism = setting->bits == ED25519_BITS ? CKM_EDDSA : CKM_ECDSA;
    }
    if (setting->operation == OPERATION_DECRYPT || setting->operation == OPERATION_ENCRYPT)
        workload->mechanism = (CK_MECHANISM){ CKM_RSA_PKCS_OAEP, &workload->oaep, sizeof(workload->oaep) };
    if (setting->operation == OPERATION_SIGN || setting->operation == OPERATION_ENCRYPT)
        return true;

    workload->example_count = (MIN_EXAMPLES + setting->keys - 1) / setting->keys * setting->keys;
    workload->examples = calloc(workload->example_count, sizeof(*workload->examples));
    if (workload->examples != NULL && command_parallel_for(workload->example_count, make_example, workload))
        return true;
    output_error("OpenSSL cannot prepare the inputs");
    return false;
}

void workload_free(struct workload *workload)
{
    free(workload->examples);
}

static bool decrypts_correctly(EVP_PKEY_CTX *context, const struct example *example, size_t block_size)
{
    uint8_t message[KEYS_MAX_BYTES];
    size_t size = sizeof(message);

    return EVP_PKEY_decrypt(context, message, &size, example->block, block_size) > 0 &&
           size == MESSAGE_SIZE && memcmp(message, example->message, size) == 0;
}

bool workload_sample_is_correct(const struct workload *workload, const struct example *example)
{
    bool signs = workload->operation == OPERATION_SIGN;
    if (signs && workload->mechanism.mechanism != CKM_RSA_PKCS)
        return key_verifies_on_curve(&workload->keys[example->key], example->message, example->block);
    EVP_PKEY_CTX *context =
        key_begin(&workload->keys[example->key], signs ? OPERATION_VERIFY : OPERATION_DECRYPT);
    bool right = context != NULL && (signs ? EVP_PKEY_verify(context, example->block, workload->block_size,
                                                             example->message, MESSAGE_SIZE) == 1
                                           : decrypts_correctly(context, example, workload->block_size));

    EVP_PKEY_CTX_free(context);
    return right;
}
