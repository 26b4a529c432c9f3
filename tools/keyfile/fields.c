/* Keys as named fields in base64: the .private files of BIND and other DNSSEC signers, and .NET's XML. */
#include "tools/keyfile/internal.h"

#include <stdlib.h>
#include <string.h>

/* A field starts after its mark and stops at the character `end`. One that is absent stays empty. */
static bool get_field(const struct keyfile *file, const char *text, const char *mark, char end,
                      struct buffer *out)
{
    const char *value = strstr(text, mark);

    if (value == NULL)
        return true;
    value += strlen(mark);
    const char *stop = strchr(value, end);
    return (stop != NULL && keyfile_decode_base64(value, (size_t)(stop - value), out)) ||
           keyfile_refuse(file, "the field \"%.*s\" is truncated, or not valid base64", (int)strlen(mark) - 2,
                          mark + 1);
}

static bool read_rsa(struct keyfile *file, const char *text, const char *const marks[NUMBERS], char end)
{
    struct keyfile_numbers numbers = { 0 };
    bool ok = true;

    for (size_t i = 0; ok && i < NUMBERS; i++)
        ok = get_field(file, text, marks[i], end, &numbers.part[i]);
    ok = ok && keyfile_add_rsa(file, &numbers);
    keyfile_numbers_clear(&numbers);
    return ok;
}

bool keyfile_read_xml(struct keyfile *file, const char *text)
{
    static const char *const marks[NUMBERS] = { "<Modulus>", "<Exponent>", "<D>",  "<P>",
                                                "<Q>",       "<DP>",       "<DQ>", "<InverseQ>" };
    const char *end = strstr(text, "</RSAKeyValue>");

    if (end == NULL)
        return keyfile_refuse(file, "truncated: <RSAKeyValue> does not end");
    if (strstr(end, "<RSAKeyValue") != NULL)
        return keyfile_refuse(file, KEYFILE_SEVERAL_KEYS);
    return read_rsa(file, text, marks, '<');
}

bool keyfile_read_dnssec(struct keyfile *file, const char *text)
{
    static const char *const marks[NUMBERS] = { "\nModulus:",   "\nPublicExponent:", "\nPrivateExponent:",
                                                "\nPrime1:",    "\nPrime2:",         "\nExponent1:",
                                                "\nExponent2:", "\nCoefficient:" };
    /* IANA's DNS Security Algorithm Numbers. */
    static const char *const curves[] = { [13] = "P-256", "P-384", "Ed25519", "Ed448" };
    const char *line = strstr(text, "\nAlgorithm:");
    unsigned long algorithm = line != NULL ? strtoul(strchr(line, ':') + 1, NULL, 10) : 0;
    const char *curve = algorithm < sizeof(curves) / sizeof(*curves) ? curves[algorithm] : NULL;
    struct keyfile_numbers numbers = { 0 };

    if (line != NULL && strstr(line + 1, "\nAlgorithm:") != NULL)
        return keyfile_refuse(file, KEYFILE_SEVERAL_KEYS);
    if (strstr(text, "\nLabel:") != NULL)
        return keyfile_refuse(file, "this DNSSEC file only names a key that is on another token");
    if (curve == NULL && strstr(text, marks[RSA_D]) != NULL)
        return read_rsa(file, text, marks, '\n');
    if (curve == NULL)
        return keyfile_refuse(file, "the DNSSEC key is truncated, or not for RSA, ECDSA or EdDSA");
    struct buffer *secret = &numbers.part[CURVE_SECRET];
    bool ok = get_field(file, text, "\nPrivateKey:", '\n', secret);
    /* With no public half to check it against, a scalar that is cut short would be another key. Signers drop
     * leading zeros, but three of those are as good as impossible. */
    if (ok && curve[0] == 'P' && secret->size + 3 <= strtoul(curve + 2, NULL, 10) / 8)
        ok = keyfile_refuse(file, "the DNSSEC key is truncated");
    ok = ok && keyfile_add_on_curve(file, curve, &numbers);
    keyfile_numbers_clear(&numbers);
    return ok;
}
