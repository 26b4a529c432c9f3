/* The store's tokens and their PINs. Tokens fill the slots from 0 up and never move; slot number `count` is
 * the blank one. */
#ifndef STORE_TOKEN_H
#define STORE_TOKEN_H

#include "store/store.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    STORE_MAX_TOKENS = 1024,
    STORE_LABEL_SIZE = 32,
    STORE_SERIAL_SIZE = 16,
    STORE_INSTANCE_SIZE = 16,
    STORE_COMMITMENT_SIZE = 32,
    STORE_FORMER_PINS = 4, /* giving one of a role's last PINs is not counted as a failure */
    STORE_PIN_TRIES = 10,  /* this many wrong PINs in a row lock a PIN */
};

enum store_role { STORE_SO, STORE_USER, STORE_ROLES };

/* Names a token from one initialisation to the next: the instance is drawn afresh each time. Compare with
 * memcmp. */
struct store_token_id {
    uint32_t slot;
    unsigned char instance[STORE_INSTANCE_SIZE];
};

struct store_token {
    struct store_token_id id;
    unsigned char label[STORE_LABEL_SIZE];   /* as C_InitToken gave it, padded with blanks */
    unsigned char serial[STORE_SERIAL_SIZE]; /* hexadecimal digits; outlives re-initialisation */
    bool has_user_pin;
    unsigned char commitment[STORE_COMMITMENT_SIZE]; /* to its keys; zeroes in format 1 */
    uint64_t last_reset;                             /* random; drawn when the SO sets the user's PIN */

    /* Only store_token_read sets these. */
    unsigned failures[STORE_ROLES]; /* wrong PINs since the last right one; locked at STORE_PIN_TRIES */
    unsigned format;                /* the oldest of its PINs; in format 1 a change starts no epoch */
};

MUST_CHECK CK_RV store_token_count(struct store *store, uint32_t *count);

/* CKR_TOKEN_NOT_PRESENT, which is not logged, for the blank slot and those past it. */
MUST_CHECK CK_RV store_token_read(struct store *store, uint32_t slot, struct store_token *token);

/*
 * C_InitToken. In the blank slot it makes a token. In a used one it checks so_pin as store_login does, then
 * at once drops the objects and the user's PIN and replaces the token's key, instance and label.
 * CKR_SLOT_ID_INVALID past the blank slot. Whoever loses a race for the blank slot gets CKR_DEVICE_REMOVED,
 * and the winner's token stays. Pass blank = true if the caller last saw the slot blank, so that a token
 * which another process has made there since counts as such a race and is not erased.
 */
MUST_CHECK CK_RV store_token_init(struct store *store, uint32_t slot, bool blank,
                                  const unsigned char label[STORE_LABEL_SIZE], const void *so_pin,
                                  size_t pin_size);

/* ---- PINs, and the token's key that each of them unwraps. The length of a PIN is the caller's policy.
 * The calls that take a PIN run Argon2id for about 0.1 s, with no lock of the store held; the caller should
 * hold none either. They return CKR_DEVICE_REMOVED if the token is gone or has been initialised again. */

/*
 * The keys of one login, in secret memory, for use with the store that gave them. Each change of a PIN starts
 * an epoch, under whose key later objects are sealed. A login follows changes of the other role's PIN. After
 * someone else changes its own, it is stale: it reads the objects that it had, and can write nothing.
 */
struct store_key;

/* The answer to a PIN that has been replaced, which costs no try. Applications get CKR_PIN_INCORRECT. */
#define STORE_FORMER_PIN (CKR_VENDOR_DEFINED | 0x5350UL)

/*
 * Checks a PIN and counts the attempt: CKR_PIN_INCORRECT (also for the attempt that locks), STORE_FORMER_PIN,
 * CKR_PIN_LOCKED or CKR_USER_PIN_NOT_INITIALIZED. Works on a read-only or full store, where the count is kept
 * in memory. key may be NULL to check only.
 */
MUST_CHECK CK_RV store_login(struct store *store, const struct store_token_id *token, enum store_role role,
                             const void *pin, size_t pin_size, struct store_key **key);

/* The same for the user's PIN, but neither raises nor clears the count. The caller must bound the tries. */
MUST_CHECK CK_RV store_login_uncounted(struct store *store, const struct store_token_id *token,
                                       const void *pin, size_t pin_size, struct store_key **key);

/* Renews a stale login, checking the PIN as one of those does. Any other gives CKR_USER_ALREADY_LOGGED_IN. */
MUST_CHECK CK_RV store_login_renew(struct store *store, const struct store_token_id *token,
                                   struct store_key *login, const void *pin, size_t pin_size, bool counted);

/* Clears the count of wrong PINs, and so a lock, given the right one. The store must be writable. */
MUST_CHECK CK_RV store_pin_unlock(struct store *store, const struct store_token_id *token,
                                  enum store_role role, const void *pin, size_t pin_size);

/* C_InitPIN: sets and unlocks the user's PIN with the key from the SO's login. Objects are kept. */
MUST_CHECK CK_RV store_pin_init(struct store *store, const struct store_token_id *token,
                                struct store_key *key, const void *pin, size_t pin_size);

/* C_SetPIN: checks old_pin as store_login does, then replaces it. login, if not NULL, does not go stale. */
MUST_CHECK CK_RV store_pin_change(struct store *store, const struct store_token_id *token,
                                  enum store_role role, struct store_key *login, const void *old_pin,
                                  size_t old_size, const void *new_pin, size_t new_size);

/* Whether this is a user's login from before the SO last set the user's PIN. The caller must end it. */
bool store_key_was_reset(const struct store_key *key, const struct store_token *token);

/* Takes another reference, so that a call in progress can outlast a logout. NULL yields NULL. */
struct store_key *store_key_hold(struct store_key *key);

/* Drops a reference; the last one wipes the key. NULL is ignored. */
void store_key_release(struct store_key *key);

#endif
