/* Recognises the files of any gpuhsm store, so that no output takes their place. */
#ifndef TOOLS_IO_STORE_FILES_H
#define TOOLS_IO_STORE_FILES_H

#include <stdbool.h>

#define STORE_FILE_REFUSAL "is a file of a gpuhsm store, or has the name of one; choose another name"

/* Whether the path's last part is store.db, or the name of a journal of a store. It need not exist. */
bool store_file_has_name(const char *path);

/* The same, or whether the path leads to a store or its journal, through any link. */
bool store_file_is_at(const char *path);

#endif
