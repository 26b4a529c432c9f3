/* The requests of a measurement: where their inputs come from, and how their results are checked. */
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

    /* Prepared inputs to verify or decrypt, since each costs OpenSSL an operation. Otherwise NULL. */
    struct example *examples;
    size_t example_count;
};

/* Says why it fails. workload_free follows either way. */
MUST_CHECK bool workload_make(struct workload *workload, const struct setting *setting,
                              const struct key *keys);
void workload_free(struct workload *workload);

/* Some prepared examples are corrupted, to catch a verifier that accepts everything. */
static inline bool workload_is_corrupted(const struct workload *workload, size_t index)
{
    return workload->operation == OPERATION_VERIFY && index % 64 == 63;
}

/* Whether OpenSSL accepts the example's block as the signature or the ciphertext of its message. */
bool workload_sample_is_correct(const struct workload *workload, const struct example *example);

#endif
