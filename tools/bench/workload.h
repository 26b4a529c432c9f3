/* The requests of a measurement: where their inputs come from, and how their answers are checked. */
#ifndef TOOLS_BENCH_WORKLOAD_H
#define TOOLS_BENCH_WORKLOAD_H

#include "tools/bench/keys.h"

/* A message, and beside it a signature or a ciphertext. */
struct example {
    size_t key;
    uint8_t message[MESSAGE_SIZE];
    uint8_t block[KEYS_MAX_BYTES];
};

struct workload {
    enum operation operation;
    const struct key *keys;
    size_t key_count;
    size_t block_size;
    CK_MECHANISM mechanism;
    CK_RSA_PKCS_OAEP_PARAMS oaep;

    /* Each costs OpenSSL an operation, so verifying and decrypting draw on a stock. The others have none. */
    struct example *stock;
    size_t stock_size;
};

/* Says why it fails. workload_free follows either way. */
MUST_CHECK bool workload_make(struct workload *workload, const struct setting *setting,
                              const struct key *keys);
void workload_free(struct workload *workload);

/* Some signatures in stock are spoilt, so that a verifier which accepts everything is found out. */
static inline bool workload_is_spoilt(const struct workload *workload, size_t index)
{
    return workload->operation == OPERATION_VERIFY && index % 64 == 63;
}

/* Whether OpenSSL accepts the example's block as the signature or the ciphertext of its message. */
bool workload_sample_is_right(const struct workload *workload, const struct example *example);

#endif
