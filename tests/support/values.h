/* Byte strings, templates and mechanisms for tests. What these functions return lives until the case ends. */
#ifndef TESTS_SUPPORT_VALUES_H
#define TESTS_SUPPORT_VALUES_H

#include "common/cryptoki.h"
#include "tests/support/harness.h"

#include <string.h>

struct bytes {
    CK_BYTE *data;
    CK_ULONG size;
};

/* A string as the pointer and length arguments of a call. */
#define TEXT_ARGS(text) (CK_BYTE *)(text), strlen(text)
#define TEXT(text) ((struct bytes){ TEXT_ARGS(text) })
#define CHECK_SAME(got, want) bytes_check_same(__FILE__, __LINE__, #got, got, want)

struct bytes bytes_filled(size_t size, CK_BYTE byte);
struct bytes bytes_random(size_t size);
struct bytes bytes_copy(const void *data, size_t size);
struct bytes bytes_of_hex(const char *hex);
struct bytes bytes_join(struct bytes first, struct bytes second);
/* With zeros in front, up to size. */
struct bytes bytes_widened(struct bytes bytes, size_t size);
/* With one bit changed. */
struct bytes bytes_damaged(struct bytes bytes, size_t index);
bool bytes_equal(struct bytes first, struct bytes second);
void bytes_check_same(const char *file, int line, const char *what, struct bytes got, struct bytes want);

struct attrs {
    CK_ATTRIBUTE *items;
    CK_ULONG count;
};

/* ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "key")) is a template that lives as long as its block. */
#define ATTRS(...)                                                                                           \
    ((struct attrs){ (CK_ATTRIBUTE[]){ __VA_ARGS__ },                                                        \
                     sizeof((CK_ATTRIBUTE[]){ __VA_ARGS__ }) / sizeof(CK_ATTRIBUTE) })
#define NO_ATTRS ((struct attrs){ NULL, 0 })
#define A_BOOL(type, truth) ((CK_ATTRIBUTE){ type, &(CK_BBOOL){ truth }, sizeof(CK_BBOOL) })
#define A_TRUE(type) A_BOOL(type, CK_TRUE)
#define A_FALSE(type) A_BOOL(type, CK_FALSE)
#define A_ULONG(type, number) ((CK_ATTRIBUTE){ type, &(CK_ULONG){ number }, sizeof(CK_ULONG) })
#define A_TEXT(type, text) ((CK_ATTRIBUTE){ type, TEXT_ARGS(text) })
#define A_BYTES(type, bytes) attribute_of(type, bytes)

CK_ATTRIBUTE attribute_of(CK_ATTRIBUTE_TYPE type, struct bytes value);
/* A deep copy of base, in which more replaces and adds attributes. */
struct attrs attrs_with(struct attrs base, struct attrs more);
struct attrs attrs_without(struct attrs base, CK_ATTRIBUTE_TYPE type);
/* A public data object of the session, labelled and filled with label, changed by more. */
struct attrs attrs_of_data(const char *label, struct attrs more);

struct hash {
    const char *name; /* OpenSSL's */
    size_t size;
    CK_MECHANISM_TYPE digest, pkcs1, pss;
    CK_RSA_PKCS_MGF_TYPE mgf;
};

enum { HASH_SHA1, HASH_SHA224, HASH_SHA256, HASH_SHA384, HASH_SHA512, HASH_COUNT };
enum { HASH_SHA3_224 = HASH_COUNT, HASH_SHA3_256, HASH_SHA3_384, HASH_SHA3_512, HASH_COUNT_WITH_SHA3 };
extern const struct hash hashes[HASH_COUNT_WITH_SHA3];
#define SHA256_HASH (&hashes[HASH_SHA256])
#define FOR_EACH_HASH(item) for (const struct hash *(item) = hashes; (item) < hashes + HASH_COUNT; (item)++)
#define FOR_EACH_HASH_WITH_SHA3(item)                                                                        \
    for (const struct hash *(item) = hashes; (item) < hashes + HASH_COUNT_WITH_SHA3; (item)++)

#define MECH(type) (&(CK_MECHANISM){ type, NULL, 0 })
CK_MECHANISM *mech_with(CK_MECHANISM_TYPE type, struct bytes parameter);
CK_MECHANISM *mech_pss(CK_MECHANISM_TYPE type, const struct hash *hash, const struct hash *mask, size_t salt);
CK_MECHANISM *mech_oaep(const struct hash *hash, const struct hash *mask, struct bytes label);

#endif
