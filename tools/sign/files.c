#include "tools/sign/files.h"

#include "common/text.h"
#include "include/gpuhsm.h"
#include "tools/command.h"
#include "tools/io/outfile.h"
#include "tools/io/output.h"
#include "tools/io/store_files.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { CHUNK_SIZE = 64 * 1024, MAX_TEXT = ENCODED_SIZE(ITEM_MAX_SIGNATURE), MAX_FILE_SIZE = 4 * MAX_TEXT };

/* ---- Signature files */

/* In a directory, a signature keeps its file's whole path, so that files of the same name stay apart. */
static bool find_path(const struct files *files, struct item *item, char path[PATH_MAX])
{
    const char *name = item->name, *directory = files->directory;

    if (directory != NULL && (strncmp(name, "../", 3) == 0 || strstr(name, "/../") != NULL))
        return item_fail(item, "a name with \"..\" has no place under --directory");
    if (snprintf(path, PATH_MAX, "%s%s%s.sig", directory != NULL ? directory : "",
                 directory != NULL && name[0] != '/' ? "/" : "", name) >= PATH_MAX)
        return item_fail(item, "the signature's path would be too long");
    return true;
}

static bool refuse_existing(struct item *item, const char *path)
{
    return item_fail(item, "%s exists; --force replaces it", path);
}

/* Checked first, so that a large file is not read in vain. */
static bool can_write_signature(const struct files *files, struct item *item)
{
    char path[PATH_MAX];
    struct stat status;

    if (!find_path(files, item, path))
        return false;
    if (lstat(path, &status) != 0)
        return true;
    if (store_file_is_at(path))
        return item_fail(item, "%s " STORE_FILE_REFUSAL, path);
    return files->replace || refuse_existing(item, path);
}

/* A directory in place of a journal would break a store. Other failures show when the file is made. */
static bool make_parents(char *path, struct item *item)
{
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (store_file_has_name(path) && access(path, F_OK) != 0)
            return item_fail(item, "%s " STORE_FILE_REFUSAL, path);
        mkdir(path, 0777);
        *slash = '/';
    }
    return true;
}

static bool write_signature(const struct files *files, struct item *item)
{
    struct outfile file = { .replaces = files->replace };
    char text[MAX_TEXT + 1];
    char *end = encoding_put(text, files->encoding, item->signature, item->signature_size);

    if (files->encoding != ENCODING_BINARY)
        *end++ = '\n';
    if (!find_path(files, item, file.path) || (files->directory != NULL && !make_parents(file.path, item)))
        return false;

    const char *slash = strrchr(file.path, '/');
    int directory_size = slash != NULL ? (int)(slash + 1 - file.path) : 0;
    errno = ENAMETOOLONG;
    if (snprintf(file.temporary, PATH_MAX, "%.*s.gpuhsm-XXXXXX", directory_size, file.path) < PATH_MAX &&
        outfile_create(&file, files->mode)) {
        /* A crash must not leave an empty file where a signature was. */
        bool written = output_write(file.descriptor, text, (size_t)(end - text)) &&
                       (!files->replace || fsync(file.descriptor) == 0);
        if (outfile_commit(&file, written))
            return true;
    }
    return errno == EEXIST ? refuse_existing(item, file.path)
                           : item_fail(item, "cannot write %s: %m", file.path);
}

/* The lines are joined, since base64 and xxd wrap theirs. Returns 0 for anything but an encoded signature. */
static size_t decode(const uint8_t *contents, size_t size, uint8_t *signature, size_t room, bool *binary)
{
    struct text *text = text_from_memory(contents, size, MAX_FILE_SIZE);
    enum text_status status = TEXT_UNREADABLE;
    struct text_line line;
    char joined[MAX_TEXT + 1];
    size_t length = 0;

    while (text != NULL && (status = text_next_line(text, &line)) == TEXT_LINE &&
           length + line.size <= MAX_TEXT) {
        memcpy(joined + length, line.data, line.size);
        length += line.size;
    }
    joined[length] = '\0';
    text_free(text);
    *binary = status == TEXT_BINARY;
    return status == TEXT_END ? encoding_get_signature(signature, room, joined) : 0;
}

/* Takes binary, hex or base64, told by content. */
static bool read_signature(const struct files *files, struct item *item)
{
    size_t room = files->signer->signature_room;
    uint8_t contents[MAX_FILE_SIZE];
    bool binary = false;
    char path[PATH_MAX];

    if (!find_path(files, item, path))
        return false;
    FILE *file = fopen(path, "rbe");
    size_t size = file != NULL ? fread(contents, 1, sizeof(contents), file) : 0;
    if (file == NULL || ferror(file))
        item_fail(item, "cannot read %s: %m", path);
    if (file != NULL)
        fclose(file);
    if (item->problem != NULL)
        return false;

    /* Text is longer than the bytes that it stands for. */
    if (size <= room)
        memcpy(item->signature, contents, size);
    else
        size = size < sizeof(contents) ? decode(contents, size, item->signature, room, &binary) : 0;
    item->signature_size = (uint32_t)size;
    return size > 0 || item_fail(item, "%s holds no signature for a key of this size%s", path,
                                 binary ? ", but " TEXT_BINARY_CAUSE : "");
}

/* ---- The files themselves */

struct run {
    const struct files *files;
    struct items items;
    EVP_MD *hash;
};

/*
 * Whether a change could leave the file's times as they are: it falls in the same tick as the last one, which
 * on FAT is 2 s long, or it comes from a write that has already begun, or through a mapping. A read lease is
 * refused while a file is open for writing, but only its owner and root may ask for one.
 */
static bool may_change_unseen(int descriptor, const struct stat *status)
{
    enum { RECENT_SECONDS = 3 };

    if (!S_ISREG(status->st_mode))
        return false;
    if (status->st_ctime >= time(NULL) - RECENT_SECONDS)
        return true;
    if (fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0)
        return errno == EAGAIN;
    fcntl(descriptor, F_SETLEASE, F_UNLCK);
    return false;
}

static bool refuse_changed(struct item *item)
{
    return item_fail(item, "the file changed while it was read");
}

static bool is_same(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino && one->st_size == other->st_size &&
           memcmp(&one->st_mtim, &other->st_mtim, sizeof(one->st_mtim)) == 0 &&
           memcmp(&one->st_ctim, &other->st_ctim, sizeof(one->st_ctim)) == 0;
}

/* By name, so that a file which was replaced counts too. */
static bool check_unchanged(const struct stat *before, struct item *item)
{
    struct stat after;

    return !S_ISREG(before->st_mode) || (stat(item->name, &after) == 0 && is_same(before, &after)) ||
           refuse_changed(item);
}

static bool hash_file(const struct run *run, int descriptor, uint8_t *digest, struct item *item)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    uint8_t chunk[CHUNK_SIZE];
    ssize_t size = 0;
    bool ok = context != NULL && EVP_DigestInit_ex(context, run->hash, NULL);

    while (ok && (size = read(descriptor, chunk, sizeof(chunk))) > 0)
        ok = EVP_DigestUpdate(context, chunk, (size_t)size);
    if (size < 0)
        item_fail(item, "%m");
    else if (!ok || !EVP_DigestFinal_ex(context, digest, NULL))
        item_fail(item, "OpenSSL cannot hash it");
    EVP_MD_CTX_free(context);
    return item->problem == NULL;
}

static void read_digest(const struct run *run, int descriptor, const struct stat *status, struct item *item)
{
    const struct signer *signer = run->files->signer;
    uint8_t *digest = mempcpy(item->input, signer->prefix, signer->prefix_size), again[HASH_MAX_SIZE];
    bool twice = may_change_unseen(descriptor, status);

    if (!hash_file(run, descriptor, digest, item) || !check_unchanged(status, item) || !twice ||
        lseek(descriptor, 0, SEEK_SET) != 0)
        return;
    if (hash_file(run, descriptor, again, item) && memcmp(digest, again, signer->hash->size) != 0)
        refuse_changed(item);
    check_unchanged(status, item);
}

static bool check_contents(int descriptor, const uint8_t *message, size_t size, struct item *item)
{
    uint8_t chunk[CHUNK_SIZE];
    size_t done = 0;
    ssize_t got;

    while ((got = pread(descriptor, chunk, sizeof(chunk), (off_t)done)) > 0 && (size_t)got <= size - done &&
           memcmp(chunk, message + done, (size_t)got) == 0)
        done += (size_t)got;
    return got < 0 ? item_fail(item, "%m") : (got == 0 && done == size) || refuse_changed(item);
}

/* A copy, never a mapping, which could change or be cut short while the module reads it. */
static void run_whole_file(const struct signer *signer, int descriptor, const struct stat *status,
                           struct item *item)
{
    const size_t limit = GPUHSM_MAX_MESSAGE_SIZE;
    size_t room = (size_t)status->st_size, size = 0;
    bool twice = may_change_unseen(descriptor, status);
    uint8_t *message = NULL;
    ssize_t got = 1;

    /* A pipe's size shows only at its end. */
    for (; got > 0 && room <= limit; room = size < limit && 2 * size > limit ? limit : 2 * size) {
        uint8_t *grown = realloc(message, room + 1);

        got = grown != NULL ? 1 : -1;
        message = grown != NULL ? grown : message;
        while (got > 0 && size <= room && (got = read(descriptor, message + size, room + 1 - size)) > 0)
            size += (size_t)got;
    }
    if (got < 0)
        item_fail(item, "%m");
    else if (got > 0)
        item_fail(item, "EdDSA and ML-DSA take files of up to %d MiB", GPUHSM_MAX_MESSAGE_SIZE >> 20);
    else if ((!twice || check_contents(descriptor, message, size, item)) && check_unchanged(status, item))
        signer_run_message(signer, item, message, size);
    free(message);
}

static bool read_item(void *context, size_t index)
{
    const struct run *run = context;
    const struct signer *signer = run->files->signer;
    struct item *item = items_at(run->items, index);
    struct stat status;

    if (item->problem != NULL)
        return true;
    int descriptor = open(item->name, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || fstat(descriptor, &status) != 0) {
        item_fail(item, "%m");
    } else if (signer->verifies ? read_signature(run->files, item) : can_write_signature(run->files, item)) {
        if (signer->hash != NULL)
            read_digest(run, descriptor, &status, item);
        else
            run_whole_file(signer, descriptor, &status, item);
    }
    if (descriptor >= 0)
        close(descriptor);
    return true;
}

static bool save_item(void *context, size_t index)
{
    const struct run *run = context;

    if (items_at(run->items, index)->problem == NULL)
        write_signature(run->files, items_at(run->items, index));
    return true;
}

void files_run(const struct files *files, struct items items, struct gpuhsm_request *requests)
{
    const struct hash *hash = files->signer->hash;
    struct run run = { files, items, hash != NULL ? EVP_MD_fetch(NULL, hash->name, NULL) : NULL };

    command_parallel_for(items.count, read_item, &run);
    if (hash != NULL)
        signer_run(files->signer, items, requests);
    if (!files->signer->verifies)
        command_parallel_for(items.count, save_item, &run);
    EVP_MD_free(run.hash);
}
