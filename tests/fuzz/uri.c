/* PKCS#11 URIs. The input is read as one, and also written into one as a label and an id. */
#include "tools/token/uri.h"

#include "tests/fuzz/support/fuzz.h"

#include <stdlib.h>
#include <string.h>

static struct uri uri;

void fuzz_set_up(void)
{
    static const char *const seeds[] = {
        "pkcs11:token=my%20token;object=key;id=%01%ff;type=private?pin-source=file:/run/pin&module-name=x",
        "PKCS11:model=a;manufacturer=b;serial=c;slot-id=0;library-version=0.1;type=secret-key",
    };

    for (size_t i = 0; i < TEST_COUNT(seeds); i++)
        fuzz_seed(seeds[i], strlen(seeds[i]));
}

static void check_round_trip(const struct reader *name)
{
    struct uri_object object = { CKO_PRIVATE_KEY, name->data, name->data, name->size, name->size };
    CK_TOKEN_INFO token;
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);

    CHECK(stream);
    memset(&token, ' ', sizeof token);
    memcpy(token.label, name->data, name->size < sizeof token.label ? name->size : sizeof token.label);
    uri_print(stream, &token, &object);
    CHECK_EQ(fclose(stream), 0);
    test_defer(free, text);
    if (size >= URI_MAX_SIZE)
        return;
    CHECK_MSG(uri_parse(&uri, text), "%s is refused", text);
    CHECK(uri_matches(&uri, URI_TOKEN, token.label, sizeof token.label) && uri.class == object.class);
    CHECK_BYTES(uri.values[URI_OBJECT].data, uri.values[URI_OBJECT].size, name->data, name->size);
    CHECK_BYTES(uri.values[URI_ID].data, uri.values[URI_ID].size, name->data, name->size);
}

void fuzz_one(struct reader *input)
{
    const char *text = memcpy(test_alloc(input->size + 1), input->data, input->size);

    if (uri_parse(&uri, text))
        for (const struct uri_value *value = uri.values; value < uri.values + URI_FIELDS; value++)
            CHECK(!value->data || value->data[value->size] == '\0');
    check_round_trip(input);
}
