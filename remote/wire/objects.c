#include "remote/wire/objects.h"

#include "remote/wire/kinds.h"

void wire_put_object(struct buffer *out, const struct wire_object *object)
{
    buffer_put_u64(out, object->handle);
    buffer_put_u8(out, object->is_private);
    buffer_put_u8(out, object->is_session_key);
    buffer_put_u64(out, object->id);
    if (object->id)
        buffer_put(out, object->unique_id, sizeof object->unique_id);
}

void wire_get_object(struct reader *in, struct wire_object *object)
{
    *object = (struct wire_object){ .handle = reader_get_u64(in) };
    object->is_private = wire_get_flag(in);
    object->is_session_key = wire_get_flag(in);
    if ((object->id = reader_get_u64(in)))
        reader_copy(in, object->unique_id, sizeof object->unique_id);
}
