/* When preloaded, this makes OpenSSL's digits seem to be in an order that gpuhsm does not know. */
#include <openssl/bn.h>

int BN_bn2lebinpad(const BIGNUM *a, unsigned char *to, int tolen)
{
    return BN_bn2binpad(a, to, tolen);
}
