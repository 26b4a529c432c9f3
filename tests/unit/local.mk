# Tests of one layer each. `test_programs += tests/unit/NAME` builds tests/unit/NAME.c with the harness
# and every layer.

check_LTLIBRARIES += libstoretest.la
libstoretest_la_SOURCES = tests/unit/store_support.c tests/unit/store_support.h
EXTRA_DIST += tests/data/store-format-1.sql
test_programs += tests/unit/store_attrs
tests_unit_store_attrs_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store_damage
tests_unit_store_damage_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store_disks
tests_unit_store_disks_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store_format
tests_unit_store_format_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store_objects
tests_unit_store_objects_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store_sharing
tests_unit_store_sharing_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store_tokens
tests_unit_store_tokens_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/stored_forms
tests_unit_stored_forms_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/config tests/unit/secret tests/unit/text tests/unit/digest tests/unit/inverse
test_programs += tests/unit/rsa_key tests/unit/padding tests/unit/rejection tests/unit/crypto_guest
rsa_fixture = tests/unit/rsa_fixture.c tests/unit/rsa_fixture.h
tests_unit_rsa_key_SOURCES = tests/unit/rsa_key.c $(rsa_fixture)
tests_unit_padding_SOURCES = tests/unit/padding.c $(rsa_fixture)
tests_unit_rejection_SOURCES = tests/unit/rejection.c $(rsa_fixture)
tests_unit_crypto_guest_SOURCES = tests/unit/crypto_guest.c $(rsa_fixture)
test_programs += tests/unit/status
test_programs += tests/unit/handles tests/unit/key_lifetime

test_programs += tests/unit/curve_faults
test_programs += tests/unit/store_check
tests_unit_store_check_SOURCES = tests/unit/store_check.c tests/unit/cheap_pins.c tests/unit/no_syncs.c
tests_unit_store_check_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store_crashes
tests_unit_store_crashes_SOURCES = tests/unit/store_crashes.c tests/unit/cheap_pins.c \
	tests/unit/disk_model.c tests/unit/disk_model.h
tests_unit_store_crashes_LDADD = libstoretest.la $(LDADD)

test_programs += tests/unit/allocation
tests_unit_allocation_SOURCES = tests/unit/allocation.c tests/unit/cheap_pins.c tests/unit/no_syncs.c \
	tests/unit/failing_memory.c tests/unit/failing_memory.h
tests_unit_allocation_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=realloc,--wrap=reallocarray,--wrap=free \
	-Wl,--wrap=secret_alloc,--wrap=secret_free,--wrap=mmap
