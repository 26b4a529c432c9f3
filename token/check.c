#include "token/check.h"

#include "token/slot.h"

CK_RV check_slot(struct application *application, CK_SLOT_ID id, struct store_check *check)
{
    struct slot *slot = NULL;
    struct view view;
    CK_RV rv = slot_get(application, id, &slot);
    if (rv != CKR_OK)
        return rv;
    if ((rv = view_begin(slot, &view)) == CKR_OK && !view.blank)
        rv = store_check_token(&view.access, check);
    view_end(&view);
    return rv;
}
