/* OpenSSH's private keys (its PROTOCOL.key), and public keys (RFC 4253, 5656 and 8709). */
#include "tools/keyfile/internal.h"

#include <stdio.h>
#include <string.h>

#define DAMAGED "the OpenSSH key is truncated or damaged"

enum { MAX_NAME = 64, ED25519_SIZE = 32 };

static struct reader get_section(struct reader *from)
{
    struct reader section = { 0 };

    section.data = reader_get_field(from, &section.size);
    section.failed = from->failed;
    return section;
}

static const char *get_name(struct reader *from, char name[MAX_NAME])
{
    struct reader text = get_section(from);

    snprintf(name, MAX_NAME, "%.*s", (int)text.size, text.failed ? "" : (const char *)text.data);
    return name;
}

static void get_number(struct reader *from, struct buffer *number)
{
    struct reader bytes = get_section(from);

    if (!bytes.failed && bytes.size > 0)
        buffer_put(number, bytes.data, bytes.size);
    from->failed |= number->size == 0;
}

/* A private key's comment and padding are left unread. */
static bool read_key(struct keyfile *file, struct reader *from, bool is_private)
{
    struct keyfile_numbers numbers = { 0 };
    struct buffer *part = numbers.part;
    char type[MAX_NAME], curve[MAX_NAME] = "";

    get_name(from, type);
    if (strcmp(type, "ssh-rsa") == 0) {
        get_number(from, &part[is_private ? RSA_N : RSA_E]);
        get_number(from, &part[is_private ? RSA_E : RSA_N]);
        if (is_private)
            get_number(from, &part[RSA_D]);
    } else if (strcmp(type, "ssh-ed25519") == 0) {
        strcpy(curve, "Ed25519");
        get_number(from, &part[CURVE_POINT]);
        if (is_private) { /* the seed, and the point again */
            get_number(from, &part[CURVE_SECRET]);
            from->failed |= part[CURVE_SECRET].size != 2 * (size_t)ED25519_SIZE;
            part[CURVE_SECRET].size /= 2;
        }
    } else if (sscanf(type, "ecdsa-sha2-nistp%3[0-9]", curve + 2) == 1 && strchr(type, '@') == NULL) {
        curve[0] = 'P';
        curve[1] = '-';
        get_section(from);
        get_number(from, &part[CURVE_POINT]);
        if (is_private)
            get_number(from, &part[CURVE_SECRET]);
    } else if (!from->failed) {
        return strncmp(type, "sk-", 3) == 0
                   ? keyfile_refuse(file, "this OpenSSH key works only with its FIDO authenticator")
                   : keyfile_refuse(file, "OpenSSH keys of the type \"%s\" are not supported", type);
    }
    bool ok = from->failed       ? keyfile_refuse(file, DAMAGED)
              : curve[0] == '\0' ? keyfile_add_rsa(file, &numbers)
                                 : keyfile_add_on_curve(file, curve, &numbers);
    keyfile_numbers_clear(&numbers);
    return ok;
}

bool keyfile_read_openssh_public(struct keyfile *file, const struct buffer *bytes)
{
    return keyfile_count_part(file) &&
           read_key(file, &(struct reader){ .data = bytes->data, .size = bytes->size }, false);
}

bool keyfile_read_openssh(struct keyfile *file, const struct buffer *bytes)
{
    struct reader from = { .data = bytes->data, .size = bytes->size };
    const uint8_t *magic = reader_get(&from, sizeof(KEYFILE_OPENSSH_MAGIC));
    char cipher[MAX_NAME], type[MAX_NAME];

    get_name(&from, cipher);
    get_section(&from); /* the key derivation's name, and its options */
    get_section(&from);
    uint32_t count = reader_get_u32(&from);
    struct reader public_key = get_section(&from), private_key = get_section(&from);

    if (from.failed || memcmp(magic, KEYFILE_OPENSSH_MAGIC, sizeof(KEYFILE_OPENSSH_MAGIC)) != 0 || count != 1)
        return keyfile_refuse(file, DAMAGED);
    /* ssh-keygen writes an Ed25519 key in no format but its own. */
    if (strcmp(cipher, "none") != 0)
        return keyfile_refuse(
            file,
            "OpenSSH has encrypted this key with bcrypt, which OpenSSL lacks; convert a copy "
            "with ssh-keygen -p %s -f COPY",
            strcmp(get_name(&public_key, type), "ssh-ed25519") == 0 ? "-N ''" : "-m PKCS8");
    uint32_t check = reader_get_u32(&private_key);
    private_key.failed |= reader_get_u32(&private_key) != check;
    return keyfile_count_part(file) && read_key(file, &private_key, true);
}
