/* Objects: writing, reading, searching, and what reaches the disk. */
#include "tests/unit/store/support.h"

#include <stdlib.h>

TEST(each_kind_is_read_back_and_needs_the_key_as_far_as_it_is_sealed)
{
    struct fixture *fixture = fixture_token();
    struct store_access later = fixture_reopen(fixture);
    struct store_object object;
    uint64_t ids[KINDS], id;

    for (enum kind kind = 0; kind < KINDS; kind++) {
        CHECK_EQ(sample_try_create(&fixture->nobody, kind, "early", &id),
                 kind == KIND_PUBLIC ? CKR_OK : CKR_USER_NOT_LOGGED_IN);
        ids[kind] = sample_create(&fixture->user, kind, "name");
        OK(sample_read(&later, ids[kind], kind, "name"));
    }
    CHECK(fixture_count(&fixture->nobody) == 3 && fixture_count(&fixture->user) == 4);
    OK(sample_read(&fixture->nobody, ids[KIND_PUBLIC], KIND_PUBLIC, "name"));
    CHECK_EQ(store_object_read(&fixture->nobody, ids[KIND_PRIVATE], &object), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(store_object_delete(&fixture->nobody, ids[KIND_PRIVATE]), CKR_USER_NOT_LOGGED_IN);

    id = ids[KIND_PUBLIC_WITH_SECRET];
    OK(store_object_read(&fixture->nobody, id, &object));
    const struct attr *value = attrs_find(&object.attrs, CKA_VALUE);
    CHECK(object.withheld && value && value->withheld && value->size == 0);
    CHECK_EQ(store_object_update(&fixture->user, id, 1, &object.attrs), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(store_object_update(&fixture->nobody, id, 1, sample(KIND_PUBLIC, "name")),
             CKR_USER_NOT_LOGGED_IN);
    OK(sample_read(&fixture->user, id, KIND_PUBLIC_WITH_SECRET, "name"));
    attrs_clear(&object.attrs);
}

TEST(updates_check_the_revision_and_ids_are_not_reused)
{
    struct fixture *fixture = fixture_token();
    uint64_t id = sample_create(&fixture->user, KIND_PRIVATE, "old"), revision;

    OK(store_object_update(&fixture->user, id, STORE_FIRST_REVISION, sample(KIND_PRIVATE, "new")));
    CHECK_EQ(store_object_update(&fixture->user, id, STORE_FIRST_REVISION, sample(KIND_PRIVATE, "lost")),
             STORE_STALE);
    OK(store_object_revision(&fixture->nobody, id, &revision));
    CHECK_EQ(revision, STORE_FIRST_REVISION + 1);
    OK(fixture_find(&fixture->user, "new", id));
    OK(sample_read(&fixture->user, id, KIND_PRIVATE, "new"));
    OK(store_object_delete(&fixture->user, id));
    CHECK_EQ(store_object_delete(&fixture->user, id), CKR_OBJECT_HANDLE_INVALID);
    CHECK_EQ(store_object_revision(&fixture->user, id, &revision), CKR_OBJECT_HANDLE_INVALID);
    CHECK(sample_create(&fixture->user, KIND_PRIVATE, "next") > id);
}

TEST(the_largest_value_fits_and_a_pair_is_stored_whole_or_not_at_all)
{
    struct fixture *fixture = fixture_token();
    struct attrs *large = sample(KIND_PRIVATE, "large");
    const struct attrs *pair[] = { sample(KIND_PUBLIC, "small"), large };
    const void *zeroes = test_alloc(ATTRS_MAX_VALUE_SIZE);
    struct store_object object;
    uint64_t ids[2];

    OK(attrs_set_bytes(large, CKA_VALUE, zeroes, ATTRS_MAX_VALUE_SIZE));
    OK(store_object_create(&fixture->user, 0, pair, 2, ids));
    OK(store_object_read(&fixture->user, ids[1], &object));
    check_same_attrs(&object.attrs, large);
    attrs_clear(&object.attrs);

    OK(attrs_set_bytes(large, CKA_SUBJECT, zeroes, STORE_MAX_OBJECT_SIZE - ATTRS_MAX_VALUE_SIZE));
    CHECK_EQ(store_object_create(&fixture->user, 0, pair, 2, ids), CKR_DEVICE_MEMORY);
    CHECK(ids[0] == 0 && fixture_count(&fixture->user) == 2);
}

/* The ids found, as bits. */
static unsigned search(const struct store_access *access, const CK_ATTRIBUTE *wanted, size_t count)
{
    unsigned bits = 0;
    uint64_t *ids;
    size_t found;

    OK(store_object_find(access, wanted, count, &ids, &found));
    for (size_t i = 0; i < found; i++) {
        CHECK(i == 0 || ids[i] > ids[i - 1]);
        bits |= 1U << ids[i];
    }
    free(ids);
    return bits;
}

TEST(searches_narrow_by_class_id_and_label)
{
    struct fixture *fixture = fixture_token();
    CK_OBJECT_CLASS secret_key = CKO_SECRET_KEY;
    const CK_ATTRIBUTE wanted[] = { { CKA_CLASS, &secret_key, sizeof secret_key },
                                    { CKA_ID, TEXT("id of a") },
                                    { CKA_LABEL, TEXT("b") },
                                    { CKA_APPLICATION, TEXT("ignored") },
                                    { CKA_LABEL, NULL, 0 } };
    unsigned data = 1U << sample_create(&fixture->user, KIND_PUBLIC, "a");
    unsigned private = 1U << sample_create(&fixture->user, KIND_PRIVATE, "a");
    unsigned other = 1U << sample_create(&fixture->user, KIND_PUBLIC_WITH_SECRET, "b");
    unsigned unnamed = 1U << sample_create(&fixture->user, KIND_PRIVATE, "");

    CHECK_EQ(search(&fixture->user, &wanted[0], 1), private | other | unnamed);
    CHECK_EQ(search(&fixture->nobody, &wanted[0], 1), other);
    CHECK_EQ(search(&fixture->user, &wanted[1], 1), data | private);
    CHECK_EQ(search(&fixture->nobody, &wanted[1], 1), data);
    CHECK_EQ(search(&fixture->user, &wanted[0], 2), private);
    CHECK_EQ(search(&fixture->user, &wanted[0], 3), 0);
    CHECK_EQ(search(&fixture->user, &wanted[2], 2), other);
    CHECK_EQ(search(&fixture->user, &wanted[3], 1), data | private | other | unnamed);
    CHECK_EQ(search(&fixture->user, &wanted[4], 1), unnamed);
}

static bool on_disk(const struct fixture *fixture, const char *text)
{
    struct bytes file = read_file(fixture->path);

    return memmem(file.data, file.size, TEXT(text)) != NULL;
}

TEST(secrets_private_names_and_deleted_rows_are_not_on_disk)
{
    struct fixture *fixture = fixture_token_with_user();
    uint64_t id = sample_create(&fixture->user, KIND_PUBLIC_WITH_SECRET, "a public name");

    sample_create(&fixture->user, KIND_PRIVATE, "a private name");
    CHECK(on_disk(fixture, "a public name"));
    CHECK(!on_disk(fixture, "a private name") && !on_disk(fixture, SECRET));
    CHECK(!on_disk(fixture, SO_PIN) && !on_disk(fixture, USER_PIN));
    OK(store_object_delete(&fixture->nobody, id));
    CHECK(!on_disk(fixture, "a public name"));
}
