/* Operands for every large-integer operation, on the device and in GMP, and GMP's verdict on the results. */
#ifndef TESTS_GPU_BIGINT_OPERANDS_H
#define TESTS_GPU_BIGINT_OPERANDS_H

#include "gpu/bigint/layout.h"

#include <gmp.h>

enum role {
    ROLE_NONE,
    ROLE_A,
    ROLE_B,
    ROLE_MODULUS,
    ROLE_REDUCED, /* below the modulus */
    ROLE_DIVISOR,
    ROLE_DIVIDEND,
    ROLE_EXPONENT,
    ROLE_OUT_LIMB,
    ROLE_OUT_SINGLE,
    ROLE_OUT_DOUBLE,
    ROLES
};

struct operand_shape {
    size_t limbs, exponent_limbs, count;
    size_t distinct; /* the operands repeat after this many */
    bool edges;      /* and not numbers that are random and of full length */
    bool one_modulus;
};

struct operands {
    struct operand_shape shape;
    struct gpuhsm_bigint *context;
    struct gpuhsm_bigint_array *arrays[ROLES];
    mpz_t (*values)[ROLES]; /* for each distinct operation */
};

/* Skips the case if there is no device. Closed when the case ends. */
struct gpuhsm_bigint *operands_open_context(void);

/* They last until the case ends. */
struct operands *operands_new(struct gpuhsm_bigint *context, struct operand_shape shape);

const char *operands_name(enum gpuhsm_bigint_operation operation);

bool operands_run(const struct operands *operands, enum gpuhsm_bigint_operation operation);

/* GMP's part of one operation. For Montgomery's products it is the plain modular product. */
void operands_run_gmp(const struct operands *operands, enum gpuhsm_bigint_operation operation, size_t index);

/* Compares every result of the last run with GMP's. */
void operands_check(const struct operands *operands, enum gpuhsm_bigint_operation operation);

#endif
