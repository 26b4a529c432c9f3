#include "token/info.h"

#include "common/log.h"
#include "token/limits.h"
#include "token/mechanism/table.h"
#include "token/operation/message.h"
#include "token/slot.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SET_TEXT(field, text) set_text(field, sizeof(field), text)

static void set_text(CK_UTF8CHAR *field, size_t size, const char *text)
{
    memset(field, ' ', size);
    memcpy(field, text, strnlen(text, size));
}

static CK_VERSION own_version(void)
{
    char *dot = NULL;
    CK_BYTE major = (CK_BYTE)strtoul(PACKAGE_VERSION, &dot, 10);
    return (CK_VERSION){ major, (CK_BYTE)strtoul(dot + 1, NULL, 10) };
}

void info_get_library(CK_VERSION cryptoki, CK_INFO *info)
{
    *info = (CK_INFO){ .cryptokiVersion = cryptoki, .libraryVersion = own_version() };
    SET_TEXT(info->manufacturerID, PACKAGE_NAME);
    SET_TEXT(info->libraryDescription, "Software HSM with RSA on the GPU");
}

CK_RV info_list_slots(struct application *application, struct output ids)
{
    CK_SLOT_ID found[STORE_MAX_TOKENS];
    size_t slots = 0, count = 0;
    CK_RV rv = slot_count(application, &slots);
    for (CK_SLOT_ID id = 0; rv == CKR_OK && id < slots; id++)
        if (slot_is_allowed(application, id))
            found[count++] = id;
    if (rv == CKR_OK)
        rv = output_reserve(ids, count);
    if (rv == CKR_OK && ids.items)
        memcpy(ids.items, found, count * sizeof *found);
    return rv;
}

CK_RV info_get_slot(struct application *application, CK_SLOT_ID id, CK_SLOT_INFO *info)
{
    struct slot *slot = NULL;
    CK_RV rv = slot_get_to_use(application, id, &slot);
    if (rv != CKR_OK)
        return rv;
    char description[sizeof info->slotDescription];
    snprintf(description, sizeof description, PACKAGE_NAME " slot %lu", id);
    *info = (CK_SLOT_INFO){ .flags = CKF_TOKEN_PRESENT, .firmwareVersion = own_version() };
    SET_TEXT(info->slotDescription, description);
    SET_TEXT(info->manufacturerID, PACKAGE_NAME);
    return CKR_OK;
}

static CK_FLAGS retry_flags(unsigned failures, CK_FLAGS low, CK_FLAGS final, CK_FLAGS locked)
{
    return (failures > 0 ? low : 0) | (failures == STORE_PIN_TRIES - 1 ? final : 0) |
           (failures >= STORE_PIN_TRIES ? locked : 0);
}

static void describe_stored(const struct store_token *token, CK_TOKEN_INFO *info)
{
    memcpy(info->label, token->label, sizeof info->label);
    memcpy(info->serialNumber, token->serial, sizeof info->serialNumber);
    info->hardwareVersion.major = (CK_BYTE)token->format;
    info->flags |= CKF_TOKEN_INITIALIZED | (token->has_user_pin ? CKF_USER_PIN_INITIALIZED : 0);
    info->flags |=
        retry_flags(token->failures[STORE_SO], CKF_SO_PIN_COUNT_LOW, CKF_SO_PIN_FINAL_TRY, CKF_SO_PIN_LOCKED);
    info->flags |= retry_flags(token->failures[STORE_USER], CKF_USER_PIN_COUNT_LOW, CKF_USER_PIN_FINAL_TRY,
                               CKF_USER_PIN_LOCKED);
}

static void describe_blank(struct slot *slot, CK_TOKEN_INFO *info)
{
    long sessions = slot->sessions;
    long read_only = slot->read_only_sessions;
    long read_write = read_only > 0 ? sessions - read_only : sessions;
    *info =
        (CK_TOKEN_INFO){ .flags = CKF_RNG | CKF_LOGIN_REQUIRED | CKF_RESTORE_KEY_NOT_NEEDED |
                                  CKF_ASYNC_SESSION_SUPPORTED | (slot->use_only ? CKF_WRITE_PROTECTED : 0),
                         .ulMaxSessionCount = slot->application->limits.sessions,
                         .ulSessionCount = (CK_ULONG)sessions,
                         .ulMaxRwSessionCount = slot->application->limits.sessions,
                         .ulRwSessionCount = read_write > 0 ? (CK_ULONG)read_write : 0,
                         .ulMaxPinLen = LIMIT_PIN_MAX,
                         .ulMinPinLen = LIMIT_PIN_MIN,
                         .ulTotalPublicMemory = CK_UNAVAILABLE_INFORMATION,
                         .ulFreePublicMemory = CK_UNAVAILABLE_INFORMATION,
                         .ulTotalPrivateMemory = CK_UNAVAILABLE_INFORMATION,
                         .ulFreePrivateMemory = CK_UNAVAILABLE_INFORMATION,
                         .firmwareVersion = own_version() };
    SET_TEXT(info->label, "");
    SET_TEXT(info->manufacturerID, PACKAGE_NAME);
    SET_TEXT(info->model, PACKAGE_NAME);
    SET_TEXT(info->serialNumber, "");
    SET_TEXT(info->utcTime, "");
}

CK_RV info_get_token(struct application *application, CK_SLOT_ID id, CK_TOKEN_INFO *info)
{
    struct slot *slot = NULL;
    CK_RV rv = slot_get_to_use(application, id, &slot);
    if (rv == CKR_OK)
        rv = slot_refresh(slot);
    if (rv != CKR_OK)
        return rv;

    struct store_token token;
    rv = store_token_read(slot->store, (uint32_t)id, &token);
    if (rv != CKR_OK && rv != CKR_TOKEN_NOT_PRESENT)
        return rv;
    describe_blank(slot, info);
    if (rv == CKR_OK)
        describe_stored(&token, info);
    return CKR_OK;
}

CK_RV info_list_mechanisms(struct application *application, CK_SLOT_ID id, struct output types)
{
    struct slot *slot = NULL;
    CK_MECHANISM_TYPE *next = types.items;
    size_t count = 0;
    CK_RV rv = slot_get_to_use(application, id, &slot);
    for (size_t i = 0; i < mechanism_count; i++)
        count += mechanism_is_offered(&mechanisms[i]);
    if (rv == CKR_OK)
        rv = output_reserve(types, count);
    for (size_t i = 0; rv == CKR_OK && next && i < mechanism_count; i++)
        if (mechanism_is_offered(&mechanisms[i]))
            *next++ = mechanisms[i].type;
    return rv;
}

CK_RV info_get_mechanism(struct application *application, CK_SLOT_ID id, CK_MECHANISM_TYPE type,
                         CK_MECHANISM_INFO *info)
{
    struct slot *slot = NULL;
    const struct mechanism *mechanism = NULL;
    CK_RV rv = slot_get_to_use(application, id, &slot);
    if (rv == CKR_OK)
        rv = mechanism_find(type, 0, &mechanism);
    if (rv != CKR_OK)
        return rv;
    const struct key_family *family = mechanism->scheme->family;
    *info = (CK_MECHANISM_INFO){ .ulMinKeySize = family ? family->min_size : 0,
                                 .ulMaxKeySize = family ? family->max_size : 0,
                                 .flags = mechanism->flags | message_flags(mechanism) };
    return CKR_OK;
}
