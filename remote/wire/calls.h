/* The calls that travel, a row for each. docs/internals/wire.md describes the format. */
#ifndef REMOTE_WIRE_CALLS_H
#define REMOTE_WIRE_CALLS_H

#include "remote/wire/kinds.h"

enum wire_trait {
    WIRE_TOUCHES = 1 << 0,   /* reads or changes the session's operations */
    WIRE_READS = 1 << 1,     /* changes nothing that outlasts the daemon, and so may be repeated */
    WIRE_ADVANCES = 1 << 2,  /* a step, whose failure ends its operation */
    WIRE_ENDS = 1 << 3,      /* the step that does an operation's work and ends it */
    WIRE_REVOKES = 1 << 4,   /* may change what an Init answers */
    WIRE_STRETCHES = 1 << 5, /* runs Argon2id */
    WIRE_TRIES_PIN = 1 << 6,
    WIRE_CPU_HEAVY = 1 << 7, /* may keep a core for seconds */
    WIRE_NO_REASON = 1 << 8, /* no reason is given, since it might leak more of a plaintext */

    WIRE_STEP = WIRE_TOUCHES | WIRE_ADVANCES,
    WIRE_LAST = WIRE_STEP | WIRE_ENDS,
    WIRE_PIN = WIRE_STRETCHES | WIRE_TRIES_PIN,
};

/*
 * A row has the call's number, its name, its traits, the flag that names its operation to C_SessionCancel,
 * and the kinds of its arguments. A row can be added at any time, since a daemon answers calls that it does
 * not know. A change to a row or a kind needs a new WIRE_VERSION.
 */
/* clang-format off */
#define WIRE_STANDARD_CALLS(X) \
    X( 1, C_GetSlotList,        WIRE_READS,                0,                  BOOLEAN, LIST) \
    X( 2, C_GetSlotInfo,        WIRE_READS,                0,                  NUMBER, SLOT_INFO) \
    X( 3, C_GetTokenInfo,       WIRE_READS,                0,                  NUMBER, TOKEN_INFO) \
    X( 4, C_GetMechanismList,   WIRE_READS,                0,                  NUMBER, LIST) \
    X( 5, C_GetMechanismInfo,   WIRE_READS,                0,                  NUMBER, NUMBER, MECHANISM_INFO) \
    X( 6, C_InitToken,          WIRE_PIN | WIRE_REVOKES,   0,                  NUMBER, PIN, LABEL) \
    X( 7, C_InitPIN,            WIRE_STRETCHES,            0,                  SESSION, PIN) \
    X( 8, C_SetPIN,             WIRE_PIN,                  0,                  SESSION, PIN, PIN) \
    X( 9, C_OpenSession,        WIRE_READS,                0,                  NUMBER, NUMBER, CALLBACK, HANDLE) \
    X(10, C_CloseSession,       WIRE_REVOKES,              0,                  SESSION) \
    X(11, C_CloseAllSessions,   WIRE_READS | WIRE_REVOKES, 0,                  NUMBER) \
    X(12, C_GetSessionInfo,     WIRE_READS,                0,                  SESSION, SESSION_INFO) \
    X(13, C_SessionCancel,      WIRE_TOUCHES,              0,                  SESSION, NUMBER) \
    X(14, C_GetOperationState,  WIRE_TOUCHES,              0,                  SESSION, OUTPUT) \
    X(15, C_SetOperationState,  WIRE_TOUCHES,              0,                  SESSION, BYTES, OBJECT, OBJECT) \
    X(16, C_Login,              WIRE_PIN | WIRE_TOUCHES | WIRE_REVOKES, 0,     SESSION, NUMBER, PIN) \
    X(17, C_LoginUser,          WIRE_PIN | WIRE_TOUCHES | WIRE_REVOKES, 0,     SESSION, NUMBER, PIN, BYTES) \
    X(18, C_Logout,             WIRE_REVOKES,              0,                  SESSION) \
    X(19, C_CreateObject,       0,                         0,                  SESSION, TEMPLATE, NEW_OBJECT) \
    X(20, C_CopyObject,         0,                         0,                  SESSION, OBJECT, TEMPLATE, NEW_OBJECT) \
    X(21, C_DestroyObject,      WIRE_REVOKES,              0,                  SESSION, OBJECT) \
    X(22, C_GetObjectSize,      WIRE_READS,                0,                  SESSION, OBJECT, HANDLE) \
    X(23, C_GetAttributeValue,  WIRE_READS,                0,                  SESSION, OBJECT, QUERY) \
    X(24, C_SetAttributeValue,  WIRE_REVOKES,              0,                  SESSION, OBJECT, TEMPLATE) \
    X(25, C_FindObjectsInit,    WIRE_READS,                0,                  SESSION, TEMPLATE) \
    X(26, C_FindObjects,        WIRE_READS,                0,                  SESSION, FOUND) \
    X(27, C_FindObjectsFinal,   WIRE_READS,                0,                  SESSION) \
    X(28, C_GenerateKey,        0,                         0,                  SESSION, MECHANISM, TEMPLATE, NEW_OBJECT) \
    X(29, C_GenerateKeyPair,    WIRE_CPU_HEAVY,            0,                  SESSION, MECHANISM, TEMPLATE, TEMPLATE, NEW_OBJECT, NEW_OBJECT) \
    X(30, C_WrapKey,            WIRE_READS,                0,                  SESSION, MECHANISM, OBJECT, OBJECT, OUTPUT) \
    X(31, C_UnwrapKey,          WIRE_NO_REASON,            0,                  SESSION, MECHANISM, OBJECT, BYTES, TEMPLATE, NEW_OBJECT) \
    X(32, C_DeriveKey,          WIRE_NO_REASON,            0,                  SESSION, MECHANISM, OBJECT, TEMPLATE, NEW_OBJECT) \
    X(33, C_SeedRandom,         WIRE_READS,                0,                  SESSION, BYTES) \
    X(34, C_GenerateRandom,     WIRE_READS,                0,                  SESSION, FILL) \
    X(35, C_SignInit,           WIRE_TOUCHES,              CKF_SIGN,           SESSION, MECHANISM, OBJECT) \
    X(36, C_Sign,               WIRE_LAST,                 CKF_SIGN,           SESSION, BYTES, OUTPUT) \
    X(37, C_SignUpdate,         WIRE_STEP,                 CKF_SIGN,           SESSION, BYTES) \
    X(38, C_SignFinal,          WIRE_LAST,                 CKF_SIGN,           SESSION, OUTPUT) \
    X(39, C_SignRecoverInit,    WIRE_TOUCHES,              CKF_SIGN_RECOVER,   SESSION, MECHANISM, OBJECT) \
    X(40, C_SignRecover,        WIRE_LAST,                 CKF_SIGN_RECOVER,   SESSION, BYTES, OUTPUT) \
    X(41, C_VerifyInit,         WIRE_TOUCHES,              CKF_VERIFY,         SESSION, MECHANISM, OBJECT) \
    X(42, C_Verify,             WIRE_LAST,                 CKF_VERIFY,         SESSION, BYTES, BYTES) \
    X(43, C_VerifyUpdate,       WIRE_STEP,                 CKF_VERIFY,         SESSION, BYTES) \
    X(44, C_VerifyFinal,        WIRE_LAST,                 CKF_VERIFY,         SESSION, BYTES) \
    X(45, C_VerifyRecoverInit,  WIRE_TOUCHES,              CKF_VERIFY_RECOVER, SESSION, MECHANISM, OBJECT) \
    X(46, C_VerifyRecover,      WIRE_LAST,                 CKF_VERIFY_RECOVER, SESSION, BYTES, OUTPUT) \
    X(47, C_EncryptInit,        WIRE_TOUCHES,              CKF_ENCRYPT,        SESSION, MECHANISM, OBJECT) \
    X(48, C_Encrypt,            WIRE_LAST,                 CKF_ENCRYPT,        SESSION, BYTES, OUTPUT) \
    X(49, C_EncryptUpdate,      WIRE_STEP,                 CKF_ENCRYPT,        SESSION, BYTES, OUTPUT) \
    X(50, C_EncryptFinal,       WIRE_LAST,                 CKF_ENCRYPT,        SESSION, OUTPUT) \
    X(51, C_DecryptInit,        WIRE_TOUCHES,              CKF_DECRYPT,        SESSION, MECHANISM, OBJECT) \
    X(52, C_Decrypt,            WIRE_LAST | WIRE_NO_REASON, CKF_DECRYPT,       SESSION, BYTES, OUTPUT) \
    X(53, C_DecryptUpdate,      WIRE_STEP | WIRE_NO_REASON, CKF_DECRYPT,       SESSION, BYTES, OUTPUT) \
    X(54, C_DecryptFinal,       WIRE_LAST | WIRE_NO_REASON, CKF_DECRYPT,       SESSION, OUTPUT) \
    X(55, C_DigestInit,         WIRE_TOUCHES,              CKF_DIGEST,         SESSION, MECHANISM) \
    X(56, C_Digest,             WIRE_LAST,                 CKF_DIGEST,         SESSION, BYTES, OUTPUT) \
    X(57, C_DigestUpdate,       WIRE_STEP,                 CKF_DIGEST,         SESSION, BYTES) \
    X(58, C_DigestKey,          WIRE_STEP,                 CKF_DIGEST,         SESSION, OBJECT) \
    X(59, C_DigestFinal,        WIRE_LAST,                 CKF_DIGEST,         SESSION, OUTPUT) \
    X(60, C_MessageSignInit,    WIRE_TOUCHES,              CKF_MESSAGE_SIGN,   SESSION, MECHANISM, OBJECT) \
    X(61, C_SignMessage,        WIRE_LAST,                 CKF_MESSAGE_SIGN,   SESSION, BYTES, BYTES, OUTPUT) \
    X(62, C_SignMessageBegin,   WIRE_STEP,                 CKF_MESSAGE_SIGN,   SESSION, BYTES) \
    X(63, C_SignMessageNext,    WIRE_STEP,                 CKF_MESSAGE_SIGN,   SESSION, BYTES, BYTES, OUTPUT) \
    X(64, C_MessageSignFinal,   WIRE_TOUCHES,              CKF_MESSAGE_SIGN,   SESSION) \
    X(65, C_MessageVerifyInit,  WIRE_TOUCHES,              CKF_MESSAGE_VERIFY, SESSION, MECHANISM, OBJECT) \
    X(66, C_VerifyMessage,      WIRE_LAST,                 CKF_MESSAGE_VERIFY, SESSION, BYTES, BYTES, BYTES) \
    X(67, C_VerifyMessageBegin, WIRE_STEP,                 CKF_MESSAGE_VERIFY, SESSION, BYTES) \
    X(68, C_VerifyMessageNext,  WIRE_STEP,                 CKF_MESSAGE_VERIFY, SESSION, BYTES, BYTES, BYTES) \
    X(69, C_MessageVerifyFinal, WIRE_TOUCHES,              CKF_MESSAGE_VERIFY, SESSION) \
    X(86, C_EncapsulateKey,     0,                         0,                  SESSION, MECHANISM, OBJECT, TEMPLATE, OUTPUT, NEW_OBJECT) \
    X(87, C_DecapsulateKey,     WIRE_NO_REASON,            0,                  SESSION, MECHANISM, OBJECT, TEMPLATE, BYTES, NEW_OBJECT)

/* Calls whose arguments have another form here than in the module. daemon/invoke.c has them. */
#define WIRE_ADAPTED_CALLS(X) \
    X(71, check_init,           WIRE_READS,                0,                  SESSION, NUMBER, APPROVAL) \
    X(72, batch,                WIRE_READS | WIRE_NO_REASON, 0,                SESSION, NUMBER, BATCH) \
    X(73, create_objects,       0,                         0,                  SESSION, TEMPLATES, NEW_OBJECTS) \
    X(74, write_backup,         WIRE_STRETCHES,            0,                  SESSION, BYTES, PIN, BACKUP, FILE) \
    X(75, check_backup,         WIRE_READS | WIRE_STRETCHES, 0,                BYTES, PIN, BACKUP) \
    X(76, restore_backup,       WIRE_PIN | WIRE_REVOKES,   0,                  NUMBER, PIN, BYTES, PIN, BYTES, NUMBER) \
    X(77, check,                WIRE_CPU_HEAVY | WIRE_REVOKES, 0,              NUMBER, NUMBER, FILL, CHECK) \
    X(78, get_status,           WIRE_READS,                0,                  NUMBER, STATUS) \
    X(79, get_daemon_status,    WIRE_READS,                0,                  DAEMON_STATUS) \
    X(80, preview_restore,      WIRE_PIN,                  0,                  NUMBER, PIN, BYTES, PIN, FILL, LOSSES) \
    X(81, open_session,         WIRE_READS,                0,                  NUMBER, NUMBER, BYTES, OUTPUT) \
    X(82, keep_login,           WIRE_READS,                0,                  SESSION, OUTPUT) \
    X(83, resume_login,         WIRE_READS,                0,                  NUMBER, NUMBER, BYTES, PIN, OUTPUT) \
    X(84, find_object,          WIRE_READS,                0,                  SESSION, BYTES, NEW_OBJECT) \
    X(85, count_stale_logins,   WIRE_READS,                0,                  NUMBER, HANDLE)

#define WIRE_NUMBERED(id, name, ...) WIRE_##name = (id),
/* The list with the highest number comes last. */
enum wire_id { WIRE_ADAPTED_CALLS(WIRE_NUMBERED) WIRE_STANDARD_CALLS(WIRE_NUMBERED) WIRE_IDS };

/* WIRE_EACH(F, a, b) is F(a, 0), F(b, 1). */
#define WIRE_EACH(F, ...) WIRE_SEVENTH(__VA_ARGS__, WIRE_6, WIRE_5, WIRE_4, WIRE_3, WIRE_2, WIRE_1, 0)(F, __VA_ARGS__)
#define WIRE_SEVENTH(a, b, c, d, e, f, seventh, ...) seventh
#define WIRE_1(F, a) F(a, 0)
#define WIRE_2(F, a, b) WIRE_1(F, a), F(b, 1)
#define WIRE_3(F, a, b, c) WIRE_2(F, a, b), F(c, 2)
#define WIRE_4(F, a, b, c, d) WIRE_3(F, a, b, c), F(d, 3)
#define WIRE_5(F, a, b, c, d, e) WIRE_4(F, a, b, c, d), F(e, 4)
#define WIRE_6(F, a, b, c, d, e, f) WIRE_5(F, a, b, c, d, e), F(f, 5)
/* clang-format on */

enum { WIRE_MAX_ARGUMENTS = 6 };

struct wire_row {
    const char *name; /* NULL for a number that no call has */
    unsigned traits;
    CK_FLAGS operation;
    const struct wire_kind *kinds[WIRE_MAX_ARGUMENTS + 1]; /* up to a NULL */
};

extern const struct wire_row wire_rows[WIRE_IDS];

#endif
