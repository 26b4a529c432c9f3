/*
 * Makes schedules from secrets that Valgrind takes for undefined, so that it reports any branch or address
 * that depends on them. Given "plain" or "recoded", it then branches on that schedule, which must be
 * reported.
 */
#include "gpu/rsa/schedule.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    struct secrets {
        uint32_t exponent[GPU_MAX_PRIME_WORDS], prime[GPU_MAX_PRIME_WORDS];
    };
    struct secrets *volatile undefined = malloc(sizeof *undefined);
    struct schedule_search *search = calloc(1, schedule_search_bytes());
    struct wide_schedule plain, recoded;
    const char *leak = argc > 1 ? argv[1] : "";
    const struct wide_schedule *leaked = !strcmp(leak, "plain")     ? &plain
                                         : !strcmp(leak, "recoded") ? &recoded
                                                                    : NULL;
    const bool ok = undefined && search;
    for (uint32_t size = 0; ok && size < (leaked ? 1 : GPU_SIZES); size++) {
        schedule_make_plain(gpu_prime_bits(size), undefined->exponent, &plain);
        schedule_recode(size, gpu_prime_bits(size), undefined->exponent, undefined->prime, search, &recoded);
    }
    if (ok && leaked && leaked->words[20] % 2)
        puts("odd");
    free(search);
    free(undefined);
    return !ok;
}
