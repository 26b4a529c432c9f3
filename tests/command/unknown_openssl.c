/* When preloaded, this makes OpenSSL's digits look as if they were kept in another order than gpuhsm knows.
 */
#include <openssl/bn.h>

int BN_bn2lebinpad(const BIGNUM *a, unsigned char *to, int tolen)
{
    return BN_bn2binpad(a, to, tolen);
}
