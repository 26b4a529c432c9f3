#include "remote/wire/calls.h"

#define KIND(kind, index) &wire_kind_##kind
#define ROW(id, name, traits, operation, ...)                                                                \
    [id] = { #name, traits, operation, { WIRE_EACH(KIND, __VA_ARGS__) } },

const struct wire_row wire_rows[WIRE_IDS] = { WIRE_STANDARD_CALLS(ROW) WIRE_ADAPTED_CALLS(ROW) };
