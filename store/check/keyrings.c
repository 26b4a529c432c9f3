#include "store/check/keyrings.h"

#include "store/check/finding.h"
#include "store/check/saved_rows.h"
#include "store/records/keyring.h"

#include <string.h>

CK_RV keyrings_take_commitment(struct store *store, struct store_token *token, bool *changed)
{
    struct store_token implied = *token;
    bool found = false;

    *changed = false;
    CK_RV rv = record_has_keyring(store, token->id.slot, &found);
    if (rv != CKR_OK || !found)
        return rv;
    found = false;
    for (enum store_role role = 0; role < STORE_ROLES; role++) {
        struct keyring_record copy;

        if (role == STORE_USER && !token->has_user_pin)
            break;
        if ((rv = record_get_keyring(store, &token->id, role, &copy)) != CKR_OK) {
            if (transaction_found_damage(store, rv))
                continue;
            return rv;
        }
        if (found && memcmp(implied.commitment, copy.commitment, sizeof copy.commitment) != 0)
            return CKR_OK;
        memcpy(implied.commitment, copy.commitment, sizeof copy.commitment);
        implied.last_reset = copy.last_reset;
        found = true;
    }
    *changed = memcmp(implied.commitment, token->commitment, sizeof token->commitment) != 0;
    *token = implied;
    return CKR_OK;
}

CK_RV keyrings_check(const struct store_access *access, const struct store_token *token,
                     struct store_check *check)
{
    static const char *const subjects[STORE_ROLES] = { "the SO's keyring", "the user's keyring" };
    static const char *const remedies[STORE_ROLES] = { "a repair by the user mends it",
                                                       "a repair by the SO mends it" };
    struct store *store = access->store;
    CK_RV rv = CKR_OK;

    if (!keyring_is_stored(token))
        return CKR_OK;
    for (enum store_role role = 0; rv == CKR_OK && role < (token->has_user_pin ? STORE_ROLES : STORE_USER);
         role++) {
        struct keyring_record copy;

        rv = record_get_keyring(store, &token->id, role, &copy);
        if (rv == CKR_OK && memcmp(copy.commitment, token->commitment, sizeof copy.commitment) != 0)
            rv = transaction_damage(store, "a keyring of token", token->id.slot, "is not the present one");
        bool mend = check->repair && transaction_found_damage(store, rv);
        rv = finding_of(store, rv, subjects[role], remedies[role], check);
        if (mend && (rv = saved_rows_add(store, check, SAVED_KEYRINGS,
                                         record_role_row(token->id.slot, role))) == CKR_OK)
            rv = keyring_mend(store, &token->id, access->key, role);
    }
    return rv;
}
