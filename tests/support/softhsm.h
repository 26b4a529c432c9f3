/* SoftHSM, as the module that the test client calls. */
#ifndef TESTS_SUPPORT_SOFTHSM_H
#define TESTS_SUPPORT_SOFTHSM_H

#include "tests/support/client.h"

/* Makes a token in this empty folder, and logs its user in. Skips the case if SoftHSM is not installed. */
CK_SESSION_HANDLE softhsm_start(const char *folder);

#endif
