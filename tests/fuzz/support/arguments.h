/*
 * Arguments of PKCS#11 calls, drawn from a fuzzer's input. Zeros give good ones. Each pointer is null or has
 * exactly the bytes that its length says, so that the sanitizer sees any access past them.
 */
#ifndef TESTS_FUZZ_SUPPORT_ARGUMENTS_H
#define TESTS_FUZZ_SUPPORT_ARGUMENTS_H

#include "tests/fuzz/support/token.h"
#include "tests/support/client.h"

/* The usual bytes, changed or replaced. */
struct bytes draw_bytes(struct reader *input, struct bytes usual);
/* Room for an output: enough, a drawn amount, or a null pointer. */
struct bytes draw_room(struct reader *input);

/* The usual template, with attributes added, changed, repeated and removed. */
struct attrs draw_template(struct reader *input, struct attrs usual);
/* The same, starting from that of a specimen. */
struct attrs draw_object(struct reader *input);
/* A template to be filled by C_GetAttributeValue. */
struct attrs draw_questions(struct reader *input);

/* The count of those that the token has. A lower number at the start of the input chooses one. */
size_t mechanisms_offered(void);
CK_MECHANISM *draw_mechanism(struct reader *input);

/* C_GenerateKey or C_GenerateKeyPair. made[1] is set only for a pair. */
CK_RV draw_and_generate(struct reader *input, CK_SESSION_HANDLE session, CK_OBJECT_HANDLE made[2]);

#endif
