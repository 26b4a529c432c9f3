#include "remote/tls/library.h"

#include <dlfcn.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { QUEUE_LENGTH = 16, NAME_SIZE = 256, DATA_SIZE = 1024 };

struct libssl libssl;
static char load_problem[NAME_SIZE];

/* ---- Loading */

static const void *object_of(const void *symbol)
{
    Dl_info info;
    return symbol && dladdr(symbol, &info) ? info.dli_fbase : NULL;
}

/*
 * libssl must run on the libcrypto that our own calls reach. A host with OpenSSL built in may export it. Our
 * calls then go there, and its libssl is the right one, unless the host has loaded us with RTLD_DEEPBIND.
 */
static void *open_library(void)
{
    void *host = dlopen(NULL, RTLD_NOW);
    const void *ours = object_of(__extension__(const void *) EVP_DigestInit_ex);
    const void *hosts = object_of(dlsym(host, "EVP_DigestInit_ex"));
    if (object_of(dlsym(host, "SSL_CTX_new_ex")) == ours)
        return host;
    return dlopen("libssl.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION),
                  RTLD_NOW | RTLD_LOCAL | (hosts && hosts != ours ? RTLD_DEEPBIND : 0));
}

static void load(void)
{
#define LIBSSL_ROW(name) { #name, (void *)&libssl.name },
    static const struct {
        const char *name;
        void *member;
    } rows[] = { LIBSSL_FUNCTIONS(LIBSSL_ROW) };
    void *library = open_library(), *found = library;
    for (size_t i = 0; found && i < sizeof rows / sizeof rows[0]; i++) {
        found = dlsym(library, rows[i].name);
        memcpy(rows[i].member, (void *)&found, sizeof found);
    }
    if (!found)
        snprintf(load_problem, sizeof load_problem, "TLS needs OpenSSL's libssl: %s", dlerror());
}

const char *libssl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return load_problem[0] ? load_problem : NULL;
}

/* ---- The host's errors */

struct host_errors {
    size_t count, marks;
    struct host_error {
        unsigned long code;
        int line;
        char file[NAME_SIZE], function[NAME_SIZE], data[DATA_SIZE];
    } errors[QUEUE_LENGTH];
};

static bool take_error(struct host_error *error)
{
    const char *file = NULL, *function = NULL, *data = NULL;
    if (!(error->code = ERR_get_error_all(&file, &error->line, &function, &data, NULL)))
        return false;
    snprintf(error->file, sizeof error->file, "%s", file);
    snprintf(error->function, sizeof error->function, "%s", function);
    snprintf(error->data, sizeof error->data, "%s", data);
    return true;
}

bool libssl_enter(struct host_errors **saved)
{
    *saved = NULL;
    if (!OPENSSL_init_crypto(0, NULL))
        return false;
    if (ERR_peek_error() == 0)
        return true;
    struct host_errors *host = *saved = calloc(1, sizeof *host);
    if (!host)
        return false;
    while (ERR_clear_last_mark())
        host->marks++;
    while (host->count < QUEUE_LENGTH && take_error(&host->errors[host->count]))
        host->count++;
    return true;
}

/* OpenSSL does not tell where marks are. They go on the last error, so that popping to them loses none. */
void libssl_leave(struct host_errors *saved)
{
    if (ERR_peek_error() != 0)
        ERR_clear_error();
    for (size_t i = 0; saved && i < saved->count; i++) {
        const struct host_error *error = &saved->errors[i];
        ERR_new();
        ERR_set_debug(error->file, error->line, error->function);
        ERR_set_error(ERR_GET_LIB(error->code), ERR_GET_REASON(error->code), error->data[0] ? "%s" : NULL,
                      error->data);
    }
    for (size_t i = 0; saved && i < saved->marks; i++)
        ERR_set_mark();
    free(saved);
}

void libssl_configure(void)
{
    struct host_errors *saved = NULL;
    if (libssl_enter(&saved)) {
        OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL);
        libssl_leave(saved);
    }
}

const char *libssl_reason(unsigned long error)
{
    const char *reason = ERR_reason_error_string(error);
    return reason ? reason : "OpenSSL gives no reason";
}
