/* The lines of a list of digests. See docs/reference/bulk.md for their forms. */
#ifndef TOOLS_SIGN_DIGESTS_H
#define TOOLS_SIGN_DIGESTS_H

#include "tools/sign/signer.h"

/* Fills the item from a line that is not blank, or gives it a problem. The line is cut up. */
void digests_parse(const struct signer *signer, char *line, struct item *item);

#endif
