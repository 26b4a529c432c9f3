#include "tools/sign/signature_file.h"

#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_TEXT = 2 * ITEM_MAX_SIGNATURE + 4, MAX_FILE_SIZE = 4 * MAX_TEXT };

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

bool signature_file_is_free(const struct files *files, struct item *item)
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

static bool fill_file(const struct files *files, const struct item *item, int descriptor)
{
    char text[MAX_TEXT + 1];
    char *end = encoding_put(text, files->encoding, item->signature, item->signature_size);
    ssize_t written = 0;

    if (files->encoding != ENCODING_BINARY)
        *end++ = '\n';
    for (const char *at = text; at < end; at += written) {
        if ((written = write(descriptor, at, (size_t)(end - at))) < 0)
            return false;
    }
    /* Some file systems have no modes. A crash must not leave an empty file where a signature was. */
    fchmod(descriptor, files->mode);
    return !files->replace || fsync(descriptor) == 0;
}

static bool move_into_place(const char *temporary, const char *path, bool replace)
{
    if (replace)
        return rename(temporary, path) == 0;
    if (renameat2(AT_FDCWD, temporary, AT_FDCWD, path, RENAME_NOREPLACE) == 0)
        return true;
    /* NFS lacks that flag. */
    return (errno == EINVAL || errno == ENOSYS) && link(temporary, path) == 0 && unlink(temporary) == 0;
}

bool signature_file_write(const struct files *files, struct item *item)
{
    static const char pattern[] = ".gpuhsm-XXXXXX";
    char path[PATH_MAX], temporary[PATH_MAX + sizeof(pattern)];

    if (!find_path(files, item, path))
        return false;
    if (files->directory != NULL)
        make_parents(path);
    const char *slash = strrchr(path, '/');
    snprintf(temporary, sizeof(temporary), "%.*s%s", slash != NULL ? (int)(slash + 1 - path) : 0, path,
             pattern);

    int descriptor = mkostemp(temporary, O_CLOEXEC);
    if (descriptor < 0)
        return item_fail(item, "cannot write %s: %m", path);
    bool filled = fill_file(files, item, descriptor);
    if (close(descriptor) == 0 && filled && move_into_place(temporary, path, files->replace))
        return true;
    if (errno == EEXIST)
        refuse_existing(item, path);
    else
        item_fail(item, "cannot write %s: %m", path);
    unlink(temporary);
    return false;
}

/* The lines are joined, since base64 and xxd wrap theirs. Returns 0 for anything but an encoded signature. */
static size_t decode(const uint8_t *contents, size_t size, uint8_t *signature, size_t room)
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
    return status == TEXT_END ? encoding_get_signature(signature, room, joined) : 0;
}

bool signature_file_read(const struct files *files, struct item *item)
{
    size_t room = files->signer->signature_room;
    uint8_t contents[MAX_FILE_SIZE];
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
        size = size < sizeof(contents) ? decode(contents, size, item->signature, room) : 0;
    item->signature_size = (uint32_t)size;
    return size > 0 || item_fail(item, "%s holds no signature for a key of this size", path);
}
