#include "tools/softhsm/source.h"

#include "common/secret.h"
#include "tools/io/output.h"
#include "tools/softhsm/database.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The attributes of the object that describes the token. */
#define CKA_SOFTHSM_LABEL (CKA_VENDOR_DEFINED + 0x5349)
#define CKA_SOFTHSM_SERIAL (CKA_VENDOR_DEFINED + 0x534a)
#define CKA_SOFTHSM_SO_PIN (CKA_VENDOR_DEFINED + 0x534c)
#define CKA_SOFTHSM_USER_PIN (CKA_VENDOR_DEFINED + 0x534d)

#define TOKEN_FILE "token.object"
#define DATABASE_FILE "sqlite3.db"
#define STOP_ADVICE "stop the programs that use it, and run this again"

enum { WRAPPED_KEY_SIZE = 72 };

static bool has_suffix(const char *name, const char *suffix)
{
    size_t size = strlen(name), wanted = strlen(suffix);

    return size > wanted && strcmp(name + size - wanted, suffix) == 0;
}

static int is_object(const struct dirent *entry)
{
    return has_suffix(entry->d_name, ".object") && strcmp(entry->d_name, TOKEN_FILE) != 0;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static void free_list(struct dirent **entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
}

/* A FIFO must not make this wait. */
static int open_in(int folder, const char *name)
{
    return openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

static bool has_file(int folder, const char *name)
{
    struct stat status;

    return fstatat(folder, name, &status, 0) == 0 && S_ISREG(status.st_mode);
}

static bool is_token(int folder)
{
    return has_file(folder, TOKEN_FILE) || has_file(folder, DATABASE_FILE);
}

/* Adds a file to a sum that any write changes. False if a writer has locked it, or has left a journal. */
static bool survey_file(int folder, const char *name, uint64_t *state)
{
    struct flock lock = { .l_type = F_RDLCK };
    struct stat status = { 0 };
    uint64_t hash[SHA256_DIGEST_LENGTH / sizeof(uint64_t)];
    int file = open_in(folder, name);

    if (file < 0)
        return true;
    bool locked = fstat(file, &status) == 0 && fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(file);
    /* SoftHSM empties lock files at any time. */
    int64_t facts[] = { (int64_t)status.st_ino, status.st_size, status.st_ctim.tv_sec,
                        status.st_ctim.tv_nsec };
    if (!has_suffix(name, ".lock") && SHA256((void *)facts, sizeof(facts), (void *)hash) != NULL)
        *state += hash[0];
    return !locked && !(status.st_size > 0 && (has_suffix(name, "-journal") || has_suffix(name, "-wal")));
}

static bool survey(const struct source *source, uint64_t *state)
{
    struct dirent **entries = NULL;
    int count = scandirat(source->folder, ".", &entries, is_visible, NULL), i = 0;

    if (count < 0) {
        output_error("%s: cannot list the folder: %m", source->path);
        return false;
    }
    for (*state = 0; i < count && survey_file(source->folder, entries[i]->d_name, state); i++)
        continue;
    if (i < count)
        output_error("%s: SoftHSM is writing %s, or was interrupted in that; " STOP_ADVICE
                     " after softhsm2-util --show-slots",
                     source->path, entries[i]->d_name);
    free_list(entries, (size_t)count);
    return i == count;
}

bool source_check_unchanged(const struct source *source)
{
    uint64_t state;

    if (!survey(source, &state))
        return false;
    if (state != source->state)
        output_error("%s: the token changed while it was read; " STOP_ADVICE, source->path);
    return state == source->state;
}

static void read_file(int folder, const char *name, struct record *record)
{
    int file = open_in(folder, name);
    struct stat status;
    uint8_t *data = NULL;
    ssize_t size = -1;

    if (file >= 0 && fstat(file, &status) == 0) {
        if (!S_ISREG(status.st_mode) || status.st_size > RECORD_MAX_SIZE)
            record_fail(record, "it is not a regular file of at most 32 MiB", 0);
        else if ((data = secret_alloc((size_t)status.st_size)) != NULL)
            size = read(file, data, (size_t)status.st_size);
    }
    if (size < 0 || size != status.st_size)
        record_fail(record, "it cannot be read", size < 0 ? errno : EIO);
    else
        record_add_file(record, (struct reader){ .data = data, .size = (size_t)size });
    secret_free(data);
    if (file >= 0)
        close(file);
}

static void pad(CK_UTF8CHAR *padded, size_t size, struct reader text)
{
    memset(padded, ' ', size);
    if (text.size > 0)
        memcpy(padded, text.data, strnlen((const char *)text.data, text.size < size ? text.size : size));
}

static bool read_description(struct source *source)
{
    struct record *token = &source->token;
    char path[PATH_MAX + sizeof(TOKEN_FILE)];
    bool has_files = has_file(source->folder, TOKEN_FILE);

    snprintf(path, sizeof(path), "%s/%s", source->path, has_files ? TOKEN_FILE : DATABASE_FILE);
    if (has_files) {
        read_file(source->folder, TOKEN_FILE, token);
    } else if ((source->database = database_open(path, &source->count)) != NULL) {
        database_read(source->database, 0, token);
        source->count--;
    } else {
        return false;
    }
    size_t pin_size = record_get(token, CKA_SOFTHSM_USER_PIN).size;
    if (record_get(token, CKA_SOFTHSM_SO_PIN).size != WRAPPED_KEY_SIZE ||
        (pin_size > 0 && pin_size != WRAPPED_KEY_SIZE))
        record_fail(token, "its PINs are damaged or missing", 0);
    if (token->fault != NULL)
        output_error("%s: cannot use the token: %s%s%s", path, token->fault, token->error != 0 ? ": " : "",
                     token->error != 0 ? strerror(token->error) : "");
    source->has_pin = pin_size > 0;
    pad(source->label, sizeof(source->label), record_get(token, CKA_SOFTHSM_LABEL));
    pad(source->serial, sizeof(source->serial), record_get(token, CKA_SOFTHSM_SERIAL));
    return token->fault == NULL;
}

static bool open_folder(struct source *source, const char *parent, const char *name)
{
    size_t size = strlen(parent);

    while (size > 1 && parent[size - 1] == '/')
        size--;
    *source = (struct source){ .folder = -1 };
    snprintf(source->path, sizeof(source->path), "%.*s%s%s", (int)size, parent, name[0] != '\0' ? "/" : "",
             name);
    source->folder = open(source->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (source->folder < 0 && (name[0] == '\0' || errno != ENOTDIR))
        output_error("%s: cannot open the folder: %m", source->path);
    return source->folder >= 0;
}

static void list_token(const struct source *source)
{
    int size = SOURCE_LABEL_SIZE;

    while (size > 0 && source->label[size - 1] == ' ')
        size--;
    output_error("  \"%.*s\" in %s", size, (const char *)source->label, source->path);
}

/* The number of tokens among the entries that have the label, or any. *last gets the last one's name. */
static size_t find_tokens(const char *path, struct dirent **entries, size_t count, const CK_UTF8CHAR *label,
                          const char **last)
{
    struct source other;
    size_t found = 0;

    for (size_t i = 0; i < count; i++) {
        /* One that cannot be read is reported, and must not let another pass for the only one. */
        bool opened = open_folder(&other, path, entries[i]->d_name);
        bool counts = opened ? is_token(other.folder) : errno != ENOTDIR;

        if (counts && (label != NULL || last == NULL))
            counts = opened && read_description(&other) &&
                     (label == NULL || memcmp(other.label, label, SOURCE_LABEL_SIZE) == 0);
        if (counts && last == NULL)
            list_token(&other);
        else if (counts)
            *last = entries[i]->d_name;
        found += counts;
        source_close(&other);
    }
    return found;
}

static bool choose_folder(struct source *source, const char *path, const CK_UTF8CHAR *label)
{
    struct dirent **entries = NULL;
    int listed = scandirat(source->folder, ".", &entries, is_visible, alphasort);
    size_t count = listed > 0 ? (size_t)listed : 0;
    const char *name = NULL;
    size_t found = find_tokens(path, entries, count, label, &name);
    bool opened = false;

    source_close(source);
    if (found == 1) {
        opened = open_folder(source, path, name);
    } else if (found == 0 && (label == NULL || find_tokens(path, entries, count, NULL, &name) == 0)) {
        output_error(
            "%s: no SoftHSM 2 token is here; directories.tokendir in softhsm2.conf names their folder", path);
    } else {
        output_error("%s: %s", path,
                     found == 0 ? "no token here has that label; to give one a new label, name its folder:"
                     : label == NULL ? "several tokens are here; choose one with --token, or name its folder:"
                                     : "several tokens here have that label; name the folder of one:");
        find_tokens(path, entries, count, found > 0 ? label : NULL, NULL);
    }
    free_list(entries, count);
    return opened;
}

bool source_open(struct source *source, const char *path, const CK_UTF8CHAR *label)
{
    if (!open_folder(source, path, "") ||
        (!is_token(source->folder) && !choose_folder(source, path, label)) ||
        !survey(source, &source->state) || !read_description(source))
        return false;
    if (source->database != NULL)
        return true;
    int count = scandirat(source->folder, ".", &source->files, is_object, alphasort);
    if (count < 0)
        output_error("%s: cannot list the folder: %m", source->path);
    else
        source->count = (size_t)count;
    return count >= 0;
}

void source_close(struct source *source)
{
    if (source->folder >= 0)
        close(source->folder);
    database_close(source->database);
    if (source->files != NULL)
        free_list(source->files, source->count);
    record_clear(&source->token);
    secret_free(source->key);
    *source = (struct source){ .folder = -1 };
}

bool source_unlock(struct source *source, const char *pin)
{
    if (source->key == NULL)
        source->key = secret_alloc(RECORD_KEY_SIZE);
    return source->key != NULL &&
           record_unwrap_key(record_get(&source->token, CKA_SOFTHSM_USER_PIN), pin, source->key);
}

/* A file has its attributes in order and no mark at its end, so a cut shows only by the last ones. */
static const char *check_whole(struct record *record)
{
    CK_ULONG class = record_get_number(record, CKA_CLASS);
    bool is_key = class == CKO_PUBLIC_KEY || class == CKO_PRIVATE_KEY || class == CKO_SECRET_KEY;
    CK_ATTRIBUTE_TYPE last_template = class == CKO_PUBLIC_KEY ? CKA_WRAP_TEMPLATE : CKA_UNWRAP_TEMPLATE;

    if (record_get(record, is_key ? last_template : CKA_COPYABLE).data == NULL)
        record_fail(record, "it is cut short, or SoftHSM did not finish making it", 0);
    if (record_get(record, is_key ? CKA_ALLOWED_MECHANISMS : CKA_DESTROYABLE).data != NULL)
        return NULL;
    return is_key ? "it lacks CKA_ALLOWED_MECHANISMS, so it is cut short or from an early SoftHSM 2"
                  : "it lacks CKA_DESTROYABLE, so it is cut short or from an early SoftHSM 2";
}

const char *source_read(const struct source *source, size_t index, struct record *record,
                        char name[SOURCE_NAME_SIZE])
{
    if (source->database != NULL) {
        snprintf(name, SOURCE_NAME_SIZE, "object %lld", database_read(source->database, index + 1, record));
    } else {
        snprintf(name, SOURCE_NAME_SIZE, "%s", source->files[index]->d_name);
        read_file(source->folder, name, record);
    }
    record_decrypt(record, source->key);
    const char *doubt = check_whole(record);
    /* SoftHSM has none, and gpuhsm would otherwise choose one for a key that only derives. */
    if (record_get_number(record, CKA_CLASS) == CKO_SECRET_KEY)
        record_add_blob(record, CKA_DERIVE_TEMPLATE, RECORD_TEMPLATE, (struct reader){ 0 });
    return source->database == NULL ? doubt : NULL;
}
