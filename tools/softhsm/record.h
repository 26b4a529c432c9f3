/* One object of a SoftHSM token, as a template, whichever of the two forms it was read from. */
#ifndef TOOLS_SOFTHSM_RECORD_H
#define TOOLS_SOFTHSM_RECORD_H

#include "common/buffer.h"
#include "common/cryptoki.h"

enum { RECORD_MAX_ITEMS = 256, RECORD_MAX_SIZE = 32 << 20, RECORD_KEY_SIZE = 32 };

/* The first four have these numbers in SoftHSM's files. */
enum record_form { RECORD_BOOL = 1, RECORD_NUMBER, RECORD_BYTES, RECORD_TEMPLATE, RECORD_MECHANISMS };

/* Start from { 0 }. The values are in secret memory. A fault is sticky, and what came before it stays. */
struct record {
    CK_ATTRIBUTE items[RECORD_MAX_ITEMS];
    enum record_form forms[RECORD_MAX_ITEMS];
    CK_ULONG count;
    const char *fault; /* completes a sentence about the object */
    int error;         /* the errno behind the fault, or 0 */
};

/* These three keep the first value of a type, as SoftHSM does. */
void record_add_number(struct record *record, CK_ATTRIBUTE_TYPE type, enum record_form form, uint64_t value);

/* A value of the database, where templates and mechanisms are as the writer's machine had them in memory. */
void record_add_blob(struct record *record, CK_ATTRIBUTE_TYPE type, enum record_form form,
                     struct reader value);

/* The whole of an object's file. */
void record_add_file(struct record *record, struct reader file);

void record_fail(struct record *record, const char *fault, int error);

/* Has no data if the record lacks the attribute. */
struct reader record_get(const struct record *record, CK_ATTRIBUTE_TYPE type);

/* CK_UNAVAILABLE_INFORMATION if the record has no such number or truth value. */
CK_ULONG record_get_number(const struct record *record, CK_ATTRIBUTE_TYPE type);

/* Gets the token's key out of what a PIN has encrypted. False if it is not this PIN's, or is damaged. */
MUST_CHECK bool record_unwrap_key(struct reader wrapped, const char *pin, uint8_t key[RECORD_KEY_SIZE]);

/* Decrypts the values of a private object, and empties those that fail. key is NULL if there is none. */
void record_decrypt(struct record *record, const uint8_t *key);

/* Leaves it as new. */
void record_clear(struct record *record);

#endif
