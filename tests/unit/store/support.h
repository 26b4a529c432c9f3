/* What the store's tests share. Everything made here is released when the case ends. */
#ifndef TESTS_UNIT_STORE_SUPPORT_H
#define TESTS_UNIT_STORE_SUPPORT_H

#include "store/object.h"
#include "tests/support/harness.h"

#include <string.h>

#define OK(call) CHECK_EQ(call, CKR_OK)
#define TEXT(text) text, strlen(text)
#define SO_PIN "officer-pin"
#define USER_PIN "user-pin"
#define SECRET "the value that must stay sealed"

/* The three ways in which an object is stored. */
enum kind { KIND_PUBLIC, KIND_PUBLIC_WITH_SECRET, KIND_PRIVATE, KINDS };

struct fixture {
    const char *directory;
    const char *path;
    struct store *store;
    struct store_access user;   /* with the key */
    struct store_access nobody; /* without */
};

/* A store that does not exist yet. */
struct fixture *fixture_blank(void);
/* A store made from a file of SQL in tests/data. Nobody is logged in. */
struct fixture *fixture_from_dump(const char *name);
/* A token in slot 0 that has only the SO's PIN, and the same with the user's too. */
struct fixture *fixture_token(void);
struct fixture *fixture_token_with_user(void);

/*
 * As the first release would have left it, with both PINs and a sample of each kind named "old", from id 1.
 * `user` is the SO's key of that time, which has not logged in.
 */
struct fixture *fixture_format_1(void);

/* The same token through a store of its own, as another process would have it. */
struct store_access fixture_reopen(const struct fixture *fixture);
/* Reads a slot's token and logs in. */
struct store_access fixture_login(struct store *store, uint32_t slot, enum store_role role, const char *pin);
CK_RV fixture_init(struct store *store, uint32_t slot, bool blank, const char *label, const char *pin);
unsigned fixture_failures(const struct store_access *access, enum store_role role);

/* An object with every kind of attribute. Its label is the name, and its id "id of " and the name. */
struct attrs *sample(enum kind kind, const char *name);
CK_RV sample_try_create(const struct store_access *access, enum kind kind, const char *name, uint64_t *id);
uint64_t sample_create(const struct store_access *access, enum kind kind, const char *name);
/* Reads an object. If that succeeds, it must be exactly this sample. */
CK_RV sample_read(const struct store_access *access, uint64_t id, enum kind kind, const char *name);
void check_same_attrs(const struct attrs *got, const struct attrs *want);

/* Searches by label, or for everything if label is NULL. If that succeeds, it must list id. */
CK_RV fixture_find(const struct store_access *access, const char *label, uint64_t id);
size_t fixture_count(const struct store_access *access);

/* Runs SQL on the file, as the sqlite3 shell would. */
void fixture_sql(const struct fixture *fixture, const char *sql);

struct bytes {
    uint8_t *data;
    size_t size;
};

struct bytes read_file(const char *path);
/* Overwrites in place. */
void write_file(const char *path, const void *data, size_t size);

#endif
