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

/* Any PKCS#11 header will do, if it is included first. This one is p11-kit's, brought up to version 3.2. */
#ifndef CKR_OK
#include <gpuhsm/cryptoki_3.h>
#endif

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUHSM_INTERFACE_NAME "Vendor gpuhsm"
#define GPUHSM_INTERFACE_MAJOR 1
#define GPUHSM_INTERFACE_MINOR 0

/* The most bytes that the token holds at once: a message for Ed25519, or a ciphertext for GCM. */
#define GPUHSM_MAX_MESSAGE_SIZE (1 << 30)

/* Whether the module's table, or a structure that it filled, is new enough to have this member. */
#define GPUHSM_HAS(pointer, member)                                                                          \
    ((size_t)((const char *)(&(pointer)->member + 1) - (const char *)(pointer)) <= (pointer)->size)

#define GPUHSM_SIZE_BUCKETS 8

/* Strings are terminated, and may hold any other byte. */
struct gpuhsm_status {
    /* Set this to sizeof(struct gpuhsm_status). It comes back as the number of bytes filled. */
    CK_ULONG size;

    /* Counted since C_Initialize, or the daemon's start. These operations are uses of an RSA private key. */
    uint64_t cpu_operations;
    uint64_t gpu_operations;
    uint64_t gpu_batches;
    uint64_t gpu_faults;

    char engine[16];   /* what runs under load, "cpu", "cuda" or "opencl"; empty if nothing can */
    char device[256];  /* the GPU found; empty if there is none, or none was looked for yet */
    char problem[256]; /* why no GPU can be used; empty if one can, or none was tried yet */
    char store[4096];  /* the store's directory, which need not exist yet */

    uint64_t wide_operations; /* those of gpu_operations that ran on the wide tile */

    /* Uses of an RSA public key, as in verifying and encrypting.
     * gpu_batches and gpu_faults cover them too. */
    uint64_t cpu_public_operations;
    uint64_t gpu_public_operations;

    /* gpu_batches again, by their sizes: bucket i has those of at most 4^i requests,
     * and the last all others. */
    uint64_t gpu_batch_sizes[GPUHSM_SIZE_BUCKETS];
    uint64_t gpus_running, gpus_failed;

    /* 1 if the process that holds the keys has an OpenSSL under which they can reach core dumps and swap. */
    uint64_t keys_exposed;

    uint64_t latency_operations; /* those of gpu_operations that ran on the latency tile */
};

/*
 * For get_status: first try to start the GPU as load would, unless the settings rule one out. That takes a
 * fraction of a second, or longer if OpenCL has to compile. Children forked afterwards cannot use a GPU.
 */
#define GPUHSM_START_GPU 0x1UL

#define GPUHSM_LATENCY_BUCKETS 24
#define GPUHSM_ERROR_CODES 128
#define GPUHSM_OPERATION_KINDS 128
#define GPUHSM_NAME_SIZE 32

/* The daemon's own metrics. All count from its start, except those of how things are now. */
struct gpuhsm_daemon_status {
    CK_ULONG size; /* as in struct gpuhsm_status */

    uint64_t microseconds; /* since its start */
    uint64_t clients;
    uint64_t connections;
    uint64_t calls;
    uint64_t refused_connections; /* for want of access, or past a limit */
    uint64_t dropped_connections; /* for a malformed, oversized or stalled message */
    uint64_t wrong_pins;
    uint64_t lost_audit_records;
    uint64_t batches; /* a large one counts once for each part that it travels in */
    uint64_t batch_requests;

    /*
     * The time in the daemon of calls that end an operation, as C_Sign does. Bucket i counts those that took
     * at most 2^i microseconds and fit no earlier one. The last has no bound.
     */
    uint64_t latency_sum; /* in microseconds */
    uint64_t latency[GPUHSM_LATENCY_BUCKETS];

    uint64_t failed_batch_requests;
    uint64_t locked_user_pins, locked_so_pins; /* now, in all the store's tokens */
    uint64_t locked_out_peers;                 /* use-only peers that must now wait after wrong PINs */
    uint64_t reload_failed;                    /* 1 if the last SIGHUP left the old rules in force */

    /* errors[i] calls and requests of batches have given error_codes[i]. A code of 0 ends the list. */
    uint64_t error_codes[GPUHSM_ERROR_CODES];
    uint64_t errors[GPUHSM_ERROR_CODES];

    /* Uses of a key that succeeded, by names such as "RSA" and "C_Sign". A count of 0 ends the list. */
    uint64_t operations[GPUHSM_OPERATION_KINDS];
    char operation_algorithms[GPUHSM_OPERATION_KINDS][GPUHSM_NAME_SIZE];
    char operation_functions[GPUHSM_OPERATION_KINDS][GPUHSM_NAME_SIZE];
};

/* The most requests in one batch. */
#define GPUHSM_MAX_BATCH 1048576UL

/* From a batch that ran, in which the status of at least one request is not CKR_OK. */
#define GPUHSM_REQUEST_FAILED (CKR_VENDOR_DEFINED | 0x47480001UL)

/*
 * The arguments of one C_SignInit and C_Sign, or of the like pair. Zero the members that you do not set.
 * The module writes status, output_size and the output, and nothing else.
 */
struct gpuhsm_request {
    const CK_MECHANISM *mechanism; /* fastest when requests share one */
    CK_OBJECT_HANDLE key;

    const CK_BYTE *input; /* the data to sign, verify or encrypt, or the ciphertext */
    CK_ULONG input_size;

    /*
     * Not for verify_batch. output_size is the room on entry, and comes back as the size written. With a
     * null output, or with CKR_BUFFER_TOO_SMALL, it comes back as a size that is enough. An output may
     * start where its own request's input does, and must overlap nothing else in the batch.
     */
    CK_BYTE *output;
    CK_ULONG output_size;

    /* Only for verify_batch. */
    const CK_BYTE *signature;
    CK_ULONG signature_size;

    CK_RV status; /* what the first of the two single calls to fail would return, or CKR_OK */
};

/*
 * Runs count requests, in no particular order, and returns when all are over. request_size is
 * sizeof(struct gpuhsm_request), and flags is 0. The result is one of:
 *
 *   CKR_OK                 Every request succeeded.
 *   GPUHSM_REQUEST_FAILED  Every request has its status, and some failed. The rest are done.
 *   anything else          The batch was refused, and no request was touched. CKR_ARGUMENTS_BAD stands for
 *                          a count above GPUHSM_MAX_BATCH, an unknown flag or a wrong request_size.
 *
 * The session gives the token and the login. Its own operations are left alone, and any number of threads
 * may run batches on it at once. See gpuhsm_batch(3).
 */
typedef CK_RV gpuhsm_batch_function(CK_SESSION_HANDLE session, struct gpuhsm_request *requests,
                                    CK_ULONG count, CK_ULONG request_size, CK_FLAGS flags);

/*
 * For C_OpenSession, so that a search for a label or id and the making of an object can act as one step. The
 * session then makes no token object with the CKA_LABEL or CKA_ID of one that any session has made since it
 * opened. The call gives GPUHSM_NAME_TAKEN instead: open another such session, and search again.
 */
#define GPUHSM_CHECKED_SESSION 0x40000000UL
#define GPUHSM_NAME_TAKEN (CKR_VENDOR_DEFINED | 0x47480010UL)

/* The most objects that one call of create_objects makes. */
#define GPUHSM_MAX_CREATE 256

struct gpuhsm_template {
    const CK_ATTRIBUTE *attributes;
    CK_ULONG count;
};

/* The bytes that a new backup's passphrase has at least. */
#define GPUHSM_MIN_PASSPHRASE 4

/*
 * One token in an encrypted file. A function that reads one may answer:
 *
 *   CKR_DATA_INVALID              the file is not a backup
 *   CKR_MECHANISM_INVALID         it has a newer format
 *   CKR_WRAPPED_KEY_INVALID       the passphrase is wrong
 *   CKR_ENCRYPTED_DATA_INVALID    it is damaged
 *   CKR_ENCRYPTED_DATA_LEN_RANGE  it ends too soon
 *   CKR_FUNCTION_FAILED           it cannot be read, or written
 */
struct gpuhsm_backup {
    CK_ULONG size;  /* set this to sizeof(struct gpuhsm_backup) */
    int descriptor; /* of a regular file, which holds the backup from its first byte to its last */
    const CK_UTF8CHAR *passphrase;
    CK_ULONG passphrase_size;

    /* write_backup and check_backup fill these in. The strings are padded as in CK_TOKEN_INFO. */
    CK_UTF8CHAR label[32];
    CK_UTF8CHAR serial[16];
    uint64_t time; /* when it was made, in seconds since 1970 */
    uint64_t objects;
};

/* A restore's answer when the token has a key that the backup lacks. Nothing has changed. */
#define GPUHSM_KEYS_WOULD_BE_LOST (CKR_VENDOR_DEFINED | 0x47480002UL)

/* For replace_token: drop every key that the backup lacks, whenever it was made. */
#define GPUHSM_DROP_ALL_KEYS UINT64_MAX

/* What a restore would take from a token. A key is known by its value, whatever its label and id. */
struct gpuhsm_losses {
    CK_ULONG size; /* set this to sizeof(struct gpuhsm_losses) */
    char *report;  /* gets a terminated string, safe for a terminal: a line for each lost key that fits */
    CK_ULONG report_size;

    uint64_t keys;      /* private, public and secret keys that the backup lacks */
    uint64_t drop_keys; /* for replace_token: allows the loss of those, and of no key made after them */
    uint64_t others;    /* other objects that it lacks, or has with other attributes */
    uint64_t damaged;   /* objects beyond repair, except keys whose class, id and label it lacks */

    /* 1 if the token's PIN was set at another time than the backup's, which would come back. */
    uint64_t so_pin_differs;
    uint64_t user_pin_differs;
};

typedef CK_RV gpuhsm_preview_function(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                                      const struct gpuhsm_backup *backup, struct gpuhsm_losses *losses);
typedef CK_RV gpuhsm_replace_function(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                                      const struct gpuhsm_backup *backup, uint64_t drop_keys);

/* For check, in place of a slot: SQLite's own structures, and the records that all tokens share. */
#define GPUHSM_WHOLE_STORE (~(CK_SLOT_ID)0)

/* For check: also do, in one transaction, what the report says that a repair would. */
#define GPUHSM_REPAIR 0x1UL

struct gpuhsm_check {
    CK_ULONG size; /* set this to sizeof(struct gpuhsm_check) */
    char *report;  /* gets a terminated string, safe for a terminal: a line for each fault that fits */
    CK_ULONG report_size;

    uint64_t faults;
    uint64_t objects;
    uint64_t unopened; /* objects of which only the checksum was checked, for want of a login */

    /* The file in which a repair has kept the rows that it removed or overwrote. Empty if there were none. */
    char saved[1024];
};

/* For migrate_token's report: the object fails a comparison with its check value or its other half. */
#define GPUHSM_UNVERIFIED (CKR_VENDOR_DEFINED | 0x47480020UL)

/* Likewise: the key is kept, but the wrapping rules let it do less than its attributes say. */
#define GPUHSM_WRAPS_NOTHING_SENSITIVE (CKR_VENDOR_DEFINED | 0x47480021UL)
#define GPUHSM_NEEDS_KEY_WRAP                                                                                \
    (CKR_VENDOR_DEFINED | 0x47480022UL)                       /* RFC 3394 or 5649, for a sensitive key       \
                                                               */
#define GPUHSM_ONLY_WRAPS (CKR_VENDOR_DEFINED | 0x47480023UL) /* and unwraps, since it is trusted */

/* A new token and its objects. The callbacks run in the calling thread, and must not call the module. */
struct gpuhsm_migration {
    CK_ULONG size; /* set this to sizeof(struct gpuhsm_migration) */

    /* Padded as in CK_TOKEN_INFO. The serial number is replaced if another token has it. */
    CK_UTF8CHAR label[32];
    CK_UTF8CHAR serial[16];
    const CK_UTF8CHAR *so_pin, *pin;
    CK_ULONG so_pin_size, pin_size;

    CK_ULONG count; /* of objects, up to 1,048,576 */
    void *context;

    /*
     * Gives each object in turn, or returns 0 to leave it out. The template lasts until the next callback. It
     * is as for C_CreateObject, but may set CKA_LOCAL, CKA_KEY_GEN_MECHANISM, CKA_ALWAYS_SENSITIVE,
     * CKA_NEVER_EXTRACTABLE and CKA_TRUSTED.
     */
    int (*get)(void *context, CK_ULONG index, struct gpuhsm_template *object);

    /*
     * finding is one of the four codes above, or the error for which the object is left out. keep_reasons
     * gives the cause. The result matters for GPUHSM_UNVERIFIED alone, where 0 leaves the object out.
     */
    int (*report)(void *context, CK_ULONG index, CK_RV finding);

    /* Comes last, before anything is written. 0 gives CKR_FUNCTION_CANCELED. */
    int (*confirm)(void *context);
};

struct gpuhsm_functions {
    CK_VERSION version;
    CK_ULONG size; /* of this table, in the module */

    /*
     * Without flags it starts nothing. A GPU that cannot run is reported in status and is no error.
     * Gives CKR_ARGUMENTS_BAD for an unknown flag, or a size below that of the first release.
     */
    CK_RV (*get_status)(CK_FLAGS flags, struct gpuhsm_status *status);

    gpuhsm_batch_function *sign_batch;
    gpuhsm_batch_function *verify_batch;
    gpuhsm_batch_function *encrypt_batch;
    gpuhsm_batch_function *decrypt_batch;

    /* As C_CreateObject for each template, but all or none, even if the process dies. made gets count
     * handles. */
    CK_RV(*create_objects)
    (CK_SESSION_HANDLE session, const struct gpuhsm_template *templates, CK_ULONG count,
     CK_OBJECT_HANDLE *made);

    /* Needs the SO's login and an empty file, which the caller syncs.
     * CKR_DEVICE_MEMORY means that its disk is full. */
    CK_RV (*write_backup)(CK_SESSION_HANDLE session, struct gpuhsm_backup *backup);

    /* Reads and authenticates the whole file, and changes nothing. */
    CK_RV (*check_backup)(struct gpuhsm_backup *backup);

    /*
     * Restores under backup->label, in one transaction. With so_pin NULL the slot must be the blank one.
     * Otherwise the slot's token is replaced if that is its SO PIN. As for C_InitToken, no session may
     * be open on it. GPUHSM_KEYS_WOULD_BE_LOST means that the token has a key which the backup lacks.
     */
    CK_RV(*restore_backup)
    (CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size, const struct gpuhsm_backup *backup);

    /*
     * Reads all of a token. Damage is counted in check->faults, and is an error only if it stops the check
     * itself. With either role logged in it also authenticates what is sealed; a token's repair needs that.
     */
    CK_RV (*check)(CK_SLOT_ID slot, CK_FLAGS flags, struct gpuhsm_check *check);

    /* CKR_FUNCTION_NOT_SUPPORTED unless the module is a client of gpuhsmd. */
    CK_RV (*get_daemon_status)(struct gpuhsm_daemon_status *status);

    /*
     * Clears the lock of CKU_USER's or CKU_SO's PIN, given that PIN. It needs write access to the store.
     * The daemon has no such call, so its clients get CKR_ACTION_PROHIBITED.
     */
    CK_RV (*unlock_pin)(CK_SLOT_ID slot, CK_USER_TYPE user, const CK_UTF8CHAR *pin, CK_ULONG pin_size);

    /* Says what restore_backup would take from the token, and restores nothing. */
    gpuhsm_preview_function *preview_restore;

    /* As restore_backup, but may drop keys. drop_keys is from preview_restore, or GPUHSM_DROP_ALL_KEYS. */
    gpuhsm_replace_function *replace_token;

    /*
     * From now on, each call of this thread that fails leaves in reason what GPUHSM_LOG=error would print:
     * a terminated string, which may be empty and may hold any other byte. The buffer must last until the
     * thread ends, or calls this with NULL. It needs no C_Initialize.
     */
    CK_RV (*keep_reasons)(char *reason, CK_ULONG size);

    /*
     * Makes a token in the blank slot from another's objects, in one transaction, after trying each key. It
     * needs write access to the store. The daemon has no such call, so its clients get CKR_ACTION_PROHIBITED.
     */
    CK_RV (*migrate_token)(CK_SLOT_ID slot, const struct gpuhsm_migration *migration);

    /*
     * Counts the daemon's clients that are logged in with a former user PIN, and so will be logged out by its
     * next restart. CKR_FUNCTION_NOT_SUPPORTED unless the module is a client of gpuhsmd.
     */
    CK_RV (*count_stale_logins)(CK_SLOT_ID slot, CK_ULONG *count);
};

#ifdef __cplusplus
}
#endif

#endif
