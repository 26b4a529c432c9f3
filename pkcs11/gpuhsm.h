/*
 * gpuhsm's vendor interface, for C and C++. It comes from the module's C_GetInterface:
 *
 *     CK_VERSION version = { GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR };
 *     CK_INTERFACE *found;
 *     rv = C_GetInterface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, &version, &found, 0);
 *     const struct gpuhsm_functions *gpuhsm = found->pFunctionList;
 *
 * C_GetInterface matches versions exactly, so additions leave the version alone. Instead, structures grow
 * only at their ends and carry their size, and a program works with modules both older and newer than its
 * header. Every function needs C_Initialize first, and may be called from any thread.
 */
#ifndef GPUHSM_H
#define GPUHSM_H

/* Any PKCS#11 header will do, if it is included first. */
#ifndef CKR_OK
#include <p11-kit/pkcs11.h>
#endif

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUHSM_INTERFACE_NAME "Vendor gpuhsm"
#define GPUHSM_INTERFACE_MAJOR 1
#define GPUHSM_INTERFACE_MINOR 0

/* Whether the module's table, or a structure that it filled, is new enough to have this member. */
#define GPUHSM_HAS(pointer, member)                                                                          \
    ((size_t)((const char *)(&(pointer)->member + 1) - (const char *)(pointer)) <= (pointer)->size)

/* Strings are terminated, and may hold any other byte. */
struct gpuhsm_status {
    /* Set this to sizeof(struct gpuhsm_status). It comes back as the number of bytes filled. */
    CK_ULONG size;

    /* Counted since C_Initialize. An operation is one use of an RSA private key. */
    uint64_t cpu_operations;
    uint64_t gpu_operations;
    uint64_t gpu_batches;
    uint64_t gpu_faults;

    char engine[16];   /* what runs under load, such as "cpu" or "cuda"; empty if nothing can */
    char device[256];  /* the GPU found; empty if there is none, or none was looked for yet */
    char problem[256]; /* why no GPU can be used; empty if one can, or none was tried yet */
    char store[4096];  /* the store's directory, which need not exist yet */
};

/*
 * For get_status: first try to start the GPU as load would, unless the settings rule one out. That takes a
 * fraction of a second, and children forked afterwards cannot use CUDA.
 */
#define GPUHSM_START_GPU 0x1UL

struct gpuhsm_functions {
    CK_VERSION version;
    CK_ULONG size; /* of this table, in the module */

    /*
     * Without flags it starts nothing. A GPU that cannot run is reported in status and is no error.
     * Gives CKR_ARGUMENTS_BAD for an unknown flag, or a size below that of the first release.
     */
    CK_RV (*get_status)(CK_FLAGS flags, struct gpuhsm_status *status);
};

#ifdef __cplusplus
}
#endif

#endif
