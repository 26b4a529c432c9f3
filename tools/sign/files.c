#include "tools/sign/files.h"

#include "common/text.h"
#include "include/gpuhsm.h"
#include "tools/command.h"
#include "tools/io/outfile.h"
#include "tools/io/output.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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

    return find_path(files, item, path) &&
           (files->replace || lstat(path, &status) != 0 || refuse_existing(item, path));
}

/* Whatever fails here shows when the file is made. */
static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
}

static bool write_signature(const struct files *files, struct item *item)
{
    struct outfile file = { .replaces = files->replace };
    char text[MAX_TEXT + 1];
    char *end = encoding_put(text, files->encoding, item->signature, item->signature_size);

    if (files->encoding != ENCODING_BINARY)
        *end++ = '\n';
    if (!find_path(files, item, file.path))
        return false;
    if (files->directory != NULL)
        make_parents(file.path);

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

static void hash_file(const struct run *run, int descriptor, struct item *item)
{
    const struct signer *signer = run->files->signer;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    uint8_t chunk[CHUNK_SIZE];
    ssize_t size = 0;
    bool ok = context != NULL && EVP_DigestInit_ex(context, run->hash, NULL);

    while (ok && (size = read(descriptor, chunk, sizeof(chunk))) > 0)
        ok = EVP_DigestUpdate(context, chunk, (size_t)size);
    memcpy(item->input, signer->prefix, signer->prefix_size);
    if (size < 0)
        item_fail(item, "%m");
    else if (!ok || !EVP_DigestFinal_ex(context, item->input + signer->prefix_size, NULL))
        item_fail(item, "OpenSSL cannot hash it");
    EVP_MD_CTX_free(context);
}

/* A copy, never a mapping: Ed25519 reads its message twice, and leaks the key if it changes in between. */
static void run_whole_file(const struct signer *signer, int descriptor, struct item *item)
{
    const size_t limit = GPUHSM_MAX_MESSAGE_SIZE;
    struct stat status;
    size_t room = fstat(descriptor, &status) == 0 ? (size_t)status.st_size : 0, size = 0;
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
    if (got == 0)
        signer_run_message(signer, item, message, size);
    else if (got < 0)
        item_fail(item, "%m");
    else
        item_fail(item, "Ed25519 takes files of up to %d MiB", GPUHSM_MAX_MESSAGE_SIZE >> 20);
    free(message);
}

static bool read_item(void *context, size_t index)
{
    const struct run *run = context;
    const struct signer *signer = run->files->signer;
    struct item *item = items_at(run->items, index);

    if (item->problem != NULL)
        return true;
    int descriptor = open(item->name, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        item_fail(item, "%m");
        return true;
    }
    if (signer->verifies ? read_signature(run->files, item) : can_write_signature(run->files, item)) {
        if (signer->hash != NULL)
            hash_file(run, descriptor, item);
        else
            run_whole_file(signer, descriptor, item);
    }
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
