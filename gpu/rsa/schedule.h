/* An exponent as the wide tile's steps. docs/internals/arithmetic.md has the method. */
#ifndef GPU_RSA_SCHEDULE_H
#define GPU_RSA_SCHEDULE_H

#include "gpu/rsa/wide_layout.h"

#include <stdbool.h>
#include <stddef.h>

/*
 * Secret: the exponent, the prime and the schedule. Public: size, and bits, which is the length of the key's
 * longer prime. Numbers have GPU_MAX_PRIME_WORDS words, the lowest first, and are below 2^bits.
 */

/* The plain schedule, which every exponent has. It takes microseconds. */
void schedule_make_plain(uint32_t bits, const uint32_t *exponent, struct wide_schedule *schedule);

/* The tables of a search, for the caller to allocate as secret memory. */
struct schedule_search;
size_t schedule_search_bytes(void);

/*
 * The recoded schedule, for an exponent that is congruent modulo prime - 1. It takes milliseconds. Returns
 * whether one fits, which is the only thing that the caller may branch on.
 */
bool schedule_recode(uint32_t size, uint32_t bits, const uint32_t *exponent, const uint32_t *prime,
                     struct schedule_search *search, struct wide_schedule *schedule);

#endif
