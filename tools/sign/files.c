#include "tools/sign/files.h"

#include "include/gpuhsm.h"
#include "tools/parallel.h"
#include "tools/sign/signature_file.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHUNK_SIZE = 64 * 1024 };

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

/* A copy, never a mapping: Ed25519 reads its message twice, and gives the key away if it changes in between.
 */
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

static bool take_in(void *context, size_t index, size_t thread)
{
    const struct run *run = context;
    const struct signer *signer = run->files->signer;
    struct item *item = items_at(run->items, index);

    (void)thread;
    if (item->problem != NULL)
        return true;
    int descriptor = open(item->name, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        item_fail(item, "%m");
        return true;
    }
    if (signer->verifies ? signature_file_read(run->files, item) : signature_file_is_free(run->files, item)) {
        if (signer->hash != NULL)
            hash_file(run, descriptor, item);
        else
            run_whole_file(signer, descriptor, item);
    }
    close(descriptor);
    return true;
}

static bool save(void *context, size_t index, size_t thread)
{
    const struct run *run = context;

    (void)thread;
    if (items_at(run->items, index)->problem == NULL)
        signature_file_write(run->files, items_at(run->items, index));
    return true;
}

void files_run(const struct files *files, struct items items, struct gpuhsm_request *requests)
{
    const struct hash *hash = files->signer->hash;
    struct run run = { files, items, hash != NULL ? EVP_MD_fetch(NULL, hash->name, NULL) : NULL };

    parallel_for(items.count, take_in, &run);
    if (hash != NULL)
        signer_run(files->signer, items, requests);
    if (!files->signer->verifies)
        parallel_for(items.count, save, &run);
    EVP_MD_free(run.hash);
}
