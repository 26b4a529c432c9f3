#include "tools/token/lattice.h"

#include <strings.h>

#define ML_DSA(n, size)                                                                                      \
    {                                                                                                        \
        "ML-DSA-" #n, "ML-DSA", CKK_ML_DSA, CKP_ML_DSA_##n, size                                             \
    }
#define ML_KEM(n)                                                                                            \
    {                                                                                                        \
        "ML-KEM-" #n, "ML-KEM", CKK_ML_KEM, CKP_ML_KEM_##n, 0                                                \
    }

static const struct lattice sets[] = { ML_DSA(44, 2420), ML_DSA(65, 3309), ML_DSA(87, 4627),
                                       ML_KEM(512),      ML_KEM(768),      ML_KEM(1024) };

enum { SETS = sizeof(sets) / sizeof(*sets) };

const struct lattice *lattice_by_name(const char *name)
{
    for (const struct lattice *set = sets; set < sets + SETS; set++) {
        if (strcasecmp(name, set->name) == 0)
            return set;
    }
    return NULL;
}

const struct lattice *lattice_of_key(const struct target *target, CK_OBJECT_HANDLE key, CK_KEY_TYPE type)
{
    for (const struct lattice *set = sets; set < sets + SETS; set++) {
        if (set->key_type == type && set->parameter_set == target_number(target, key, CKA_PARAMETER_SET))
            return set;
    }
    return NULL;
}
