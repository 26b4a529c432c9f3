/* Requests, good and bad, for tests that hold another interface to the answers of the single calls. */
#ifndef TESTS_SUPPORT_REQUESTS_H
#define TESTS_SUPPORT_REQUESTS_H

#include "tests/support/reference.h"

#include "include/gpuhsm.h"

enum purpose { TO_SIGN, TO_VERIFY, TO_ENCRYPT, TO_DECRYPT };
enum { USUAL_SIZE = 256, UNTOUCHED = 0xa5 };

extern const struct gpuhsm_functions *vendor;
extern CK_FUNCTION_LIST_3_2 *p11_3_2;

/* client_start, which also sets the two tables above. */
CK_SESSION_HANDLE requests_start(void);

/* Seeded requests over keys of several sizes and policies. Many have a fault, or several. */
struct gpuhsm_request *requests_mixed(CK_SESSION_HANDLE session, enum purpose purpose, size_t count);

/* Requests to sign with ref_usual_key, all with the same input, and outputs full of UNTOUCHED. */
struct gpuhsm_request *requests_alike(CK_OBJECT_HANDLE key, size_t count);
struct bytes requests_usual_signature(void);

/* On P-256. */
struct key_pair requests_ec_pair(CK_SESSION_HANDLE session);

struct bytes request_output(const struct gpuhsm_request *request);

/* The same request with an output of its own. */
struct gpuhsm_request request_copy(const struct gpuhsm_request *request);

/* The Init call and the one after it. The operation may be left active. */
CK_RV request_call(CK_SESSION_HANDLE session, enum purpose purpose, struct gpuhsm_request *request);

/* Checks a request that is over against a copy from before, which it runs as single calls. */
void request_check(CK_SESSION_HANDLE session, enum purpose purpose, const struct gpuhsm_request *got,
                   struct gpuhsm_request *copy);

/* Polls until the call is over, and returns its code. */
CK_RV request_await(CK_SESSION_HANDLE session, const char *function, CK_ASYNC_DATA *result);

#endif
