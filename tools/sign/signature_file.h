/* The file that holds an item's signature. Each function that fails gives the item a problem. */
#ifndef TOOLS_SIGN_SIGNATURE_FILE_H
#define TOOLS_SIGN_SIGNATURE_FILE_H

#include "tools/sign/files.h"

/* Whether it may be written, which is worth knowing before a large file is read. */
bool signature_file_is_free(const struct files *files, struct item *item);

/* The file appears whole or not at all. */
bool signature_file_write(const struct files *files, struct item *item);

/* Takes binary, hex or base64, told by content. */
bool signature_file_read(const struct files *files, struct item *item);

#endif
