#include "tests/support/softhsm.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

static const char *softhsm_path(void)
{
    const char *named = getenv("TEST_SOFTHSM");
    glob_t found;
    if (named && *named)
        return named;
    if (glob("/usr/{,local/}lib*/{,*/}softhsm/libsofthsm2.so", GLOB_BRACE, NULL, &found) != 0)
        SKIP("SoftHSM is not installed");
    const char *path = test_format("%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

CK_SESSION_HANDLE softhsm_start(const char *folder)
{
    const char *path = softhsm_path(), *settings = test_format("%s/softhsm2.conf", test_scratch_dir());
    const char *backend = getenv("TEST_SOFTHSM_BACKEND");
    FILE *file = fopen(settings, "w");
    CHECK(file);
    fprintf(file, "directories.tokendir = %s\nobjectstore.backend = %s\nlog.level = ERROR\n", folder,
            backend ? backend : "file");
    CHECK_EQ(fclose(file), 0);
    test_setenv("SOFTHSM2_CONF", settings);
    client_load(path);
    client_initialize();
    client_make_token(0, TOKEN_LABEL);
    return client_login(client_open(READ_WRITE));
}
