/*
 * Mechanisms. A parameter travels member by member, as its scheme describes it. Of one that has another size,
 * or no description, only the size travels.
 */
#include "remote/wire/kinds.h"
#include "token/mechanism/table.h"

#include <stdalign.h>
#include <string.h>

static CK_ULONG number_at(const uint8_t *at)
{
    CK_ULONG number;
    memcpy(&number, at, sizeof number);
    return number;
}

static const void *pointer_at(const uint8_t *at)
{
    const void *pointer;
    memcpy((void *)&pointer, at, sizeof pointer);
    return pointer;
}

/* NOLINTNEXTLINE(misc-no-recursion): only as deep as the layouts nest */
static void put_structure(struct buffer *out, const struct parameter_layout *layout, const void *given,
                          struct wire_translator *translator)
{
    alignas(max_align_t) uint8_t structure[PARAMETER_MAX_SIZE];
    buffer_put_u8(out, given != NULL);
    if (!given)
        return;
    memcpy(structure, given, layout->size);
    for (size_t i = 0; i < layout->count; i++) {
        const struct parameter_member *member = &layout->members[i];
        const uint8_t *at = structure + member->offset;
        bool used = !member->is_used || member->is_used(structure);
        switch (member->form) {
        case PARAMETER_NUMBER:
            wire_put_number(out, number_at(at));
            break;
        case PARAMETER_HANDLE:
            buffer_put_u64(out, wire_translate(translator, used ? number_at(at) : CK_INVALID_HANDLE));
            break;
        case PARAMETER_BYTES:
            buffer_put(out, at, member->size);
            break;
        case PARAMETER_DATA:
            wire_put_bytes(out, used ? pointer_at(at) : NULL, number_at(structure + member->length_offset),
                           WIRE_MAX_DATA);
            break;
        case PARAMETER_STRUCTURE:
            put_structure(out, member->inner, used ? pointer_at(at) : NULL, translator);
            break;
        }
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): only as deep as the layouts nest */
static void *get_structure(struct wire_decoder *in, const struct parameter_layout *layout)
{
    if (!wire_get_flag(&in->reader))
        return NULL;
    in->reader.failed |= !layout;
    uint8_t *structure = layout ? wire_alloc(in, 1, layout->size) : NULL;
    for (size_t i = 0; structure && i < layout->count; i++) {
        const struct parameter_member *member = &layout->members[i];
        uint8_t *at = structure + member->offset;
        CK_ULONG number;
        void *pointer;
        switch (member->form) {
        case PARAMETER_NUMBER:
        case PARAMETER_HANDLE:
            number = wire_get_number(&in->reader);
            memcpy(at, &number, sizeof number);
            break;
        case PARAMETER_BYTES:
            reader_copy(&in->reader, at, member->size);
            break;
        case PARAMETER_DATA:
            pointer = wire_get_bytes(&in->reader, &number);
            memcpy(at, (void *)&pointer, sizeof pointer);
            memcpy(structure + member->length_offset, &number, sizeof number);
            break;
        case PARAMETER_STRUCTURE:
            pointer = get_structure(in, member->inner);
            memcpy(at, (void *)&pointer, sizeof pointer);
            break;
        }
    }
    return structure;
}

void wire_put_mechanism(struct buffer *out, const CK_MECHANISM *mechanism, struct wire_translator *translator)
{
    const struct parameter_layout *layout = mechanism_layout(mechanism->mechanism);
    bool fits = layout && mechanism->pParameter && mechanism->ulParameterLen == layout->size;
    wire_put_number(out, mechanism->mechanism);
    put_structure(out, layout, fits ? mechanism->pParameter : NULL, translator);
    if (!fits)
        wire_put_number(out, mechanism->ulParameterLen);
}

CK_MECHANISM *wire_get_mechanism(struct wire_decoder *in)
{
    CK_MECHANISM *mechanism = wire_alloc(in, 1, sizeof *mechanism);
    if (!mechanism)
        return NULL;
    mechanism->mechanism = wire_get_number(&in->reader);
    const struct parameter_layout *layout = mechanism_layout(mechanism->mechanism);
    mechanism->pParameter = get_structure(in, layout);
    mechanism->ulParameterLen = mechanism->pParameter ? layout->size : wire_get_number(&in->reader);
    return mechanism;
}

static void put_argument(struct buffer *out, const struct wire_value *value)
{
    buffer_put_u8(out, value->data != NULL);
    if (value->data)
        wire_put_mechanism(out, value->data, value->translator);
}

static void get_argument(struct wire_decoder *in, struct wire_value *value)
{
    if (wire_get_flag(&in->reader))
        value->data = wire_get_mechanism(in);
}

const struct wire_kind wire_kind_MECHANISM = { "d", put_argument, get_argument, NULL, NULL, NULL };
