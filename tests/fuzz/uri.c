/* PKCS#11 URIs. The input is read as one, and also written into one as a label and an id. */
#include "tools/token/uri.h"

#include "tests/fuzz/support/fuzz.h"

#include <stdlib.h>
#include <string.h>

void fuzz_set_up(void)
{
    static const char *const seeds[] = {
        "pkcs11:token=my%20token;object=key;id=%01%ff;type=private?pin-source=file:/run/pin&module-name=x",
        "PKCS11:model=a;manufacturer=b;serial=c;slot-id=0;library-version=0.1;type=secret-key",
    };

    for (size_t i = 0; i < TEST_COUNT(seeds); i++)
        fuzz_seed(seeds[i], strlen(seeds[i]));
}

static void free_uri(void *uri)
{
    p11_kit_uri_free(uri);
}

static void check_round_trip(const struct reader *name)
{
    CK_OBJECT_CLASS class = CKO_PRIVATE_KEY;
    CK_ATTRIBUTE object[] = { { CKA_CLASS, &class, sizeof class },
                              { CKA_LABEL, (void *)name->data, name->size },
                              { CKA_ID, (void *)name->data, name->size } };
    CK_TOKEN_INFO token;

    memset(&token, ' ', sizeof token);
    memcpy(token.label, name->data, name->size < sizeof token.label ? name->size : sizeof token.label);
    char *text = uri_format(&token, object, TEST_COUNT(object));
    CHECK(text);
    test_defer(free, text);
    if (strlen(text) >= URI_MAX_SIZE)
        return;
    P11KitUri *uri = uri_parse(text);
    CHECK_MSG(uri, "%s is refused", text);
    test_defer(free_uri, uri);
    CHECK(uri_matches_token(uri, &token));
    for (size_t i = 0; i < TEST_COUNT(object) && object[i].ulValueLen > 0; i++) {
        const CK_ATTRIBUTE *read = p11_kit_uri_get_attribute(uri, object[i].type);

        CHECK(read);
        CHECK_BYTES(read->pValue, read->ulValueLen, object[i].pValue, object[i].ulValueLen);
    }
}

void fuzz_one(struct reader *input)
{
    P11KitUri *uri = uri_parse(memcpy(test_alloc(input->size + 1), input->data, input->size));

    CHECK(!uri || !p11_kit_uri_get_pin_value(uri));
    p11_kit_uri_free(uri);
    check_round_trip(input);
}
