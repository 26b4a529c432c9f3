/* A key with a signature scheme, which signs or verifies items in batches. */
#ifndef TOOLS_SIGN_SIGNER_H
#define TOOLS_SIGN_SIGNER_H

#include "tools/sign/pipeline.h"
#include "tools/token/target.h"

/* Fill in the first group, and zero the rest. It points into itself, so do not copy it. */
struct signer {
    const struct target *target;
    bool verifies;
    const struct hash *hash; /* NULL for the default, and for EdDSA and ML-DSA, which take whole messages */
    bool pss;
    bool raw;           /* ECDSA's r and s stay side by side */
    CK_ULONG salt_size; /* CK_UNAVAILABLE_INFORMATION for that of the hash */

    CK_OBJECT_HANDLE key;
    CK_KEY_TYPE key_type;
    CK_MECHANISM mechanism;
    CK_RSA_PKCS_PSS_PARAMS parameters;
    uint8_t prefix[HASH_MAX_PREFIX]; /* an item's input is this, and then its digest */
    size_t prefix_size;
    size_t raw_size;       /* of a signature, as the token has it */
    size_t signature_room; /* of a signature, as items have it: for ECDSA, that is DER */
};

/* Finds the key that the target names, and makes sure that it may be used so. Says why it fails. */
MUST_CHECK bool signer_open(struct signer *signer);

/* Signs or verifies those items that have no problem yet. requests is scratch space, one for each item. */
void signer_run(const struct signer *signer, struct items items, struct gpuhsm_request *requests);

/* The same for one whole message. Threads may call it at once. */
void signer_run_message(const struct signer *signer, struct item *item, const uint8_t *message, size_t size);

#endif
