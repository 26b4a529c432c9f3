/* Linked or preloaded into a test that logs in often, this runs Argon2id at its lowest cost. */
#include <argon2.h>

int argon2id_ctx(argon2_context *context)
{
    context->t_cost = ARGON2_MIN_TIME;
    context->m_cost = ARGON2_MIN_MEMORY;
    return argon2_ctx(context, Argon2_id);
}
