# Tests of one layer each. `test_programs += tests/unit/NAME` builds tests/unit/NAME.c with the harness
# and every layer.

check_LTLIBRARIES += libstoretest.la
libstoretest_la_SOURCES = tests/unit/store/support.c tests/unit/store/support.h
EXTRA_DIST += tests/data/store-format-1.sql
test_programs += tests/unit/store/attrs
tests_unit_store_attrs_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/damage
tests_unit_store_damage_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/disks
tests_unit_store_disks_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/format
tests_unit_store_format_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/objects
tests_unit_store_objects_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/sharing
tests_unit_store_sharing_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/tokens
tests_unit_store_tokens_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/stored_forms
tests_unit_store_stored_forms_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/common/config tests/unit/common/secret tests/unit/common/text tests/unit/crypto/digest tests/unit/crypto/inverse
test_programs += tests/unit/crypto/rsa_key tests/unit/crypto/padding tests/unit/crypto/implicit_rejection tests/unit/crypto/guest
rsa_fixture = tests/unit/crypto/rsa_fixture.c tests/unit/crypto/rsa_fixture.h
tests_unit_crypto_rsa_key_SOURCES = tests/unit/crypto/rsa_key.c $(rsa_fixture)
tests_unit_crypto_padding_SOURCES = tests/unit/crypto/padding.c $(rsa_fixture)
tests_unit_crypto_implicit_rejection_SOURCES = tests/unit/crypto/implicit_rejection.c $(rsa_fixture)
tests_unit_crypto_guest_SOURCES = tests/unit/crypto/guest.c $(rsa_fixture)
test_programs += tests/unit/token/status
test_programs += tests/unit/common/handles tests/unit/common/threads tests/unit/token/key_lifetime

test_programs += tests/unit/crypto/bignum_secret tests/unit/crypto/curve_faults
test_scripts += tests/unit/crypto/curve_branches.sh
check_PROGRAMS += tests/unit/crypto/curve_branches
test_programs += tests/unit/store/check
tests_unit_store_check_SOURCES = tests/unit/store/check.c tests/support/cheap_pins.c tests/support/no_syncs.c
tests_unit_store_check_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/epochs
tests_unit_store_epochs_SOURCES = tests/unit/store/epochs.c tests/support/cheap_pins.c tests/support/no_syncs.c
tests_unit_store_epochs_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/lookup
tests_unit_store_lookup_SOURCES = tests/unit/store/lookup.c tests/support/cheap_pins.c tests/support/no_syncs.c
tests_unit_store_lookup_LDADD = libstoretest.la $(LDADD)
test_programs += tests/unit/store/network
tests_unit_store_network_SOURCES = tests/unit/store/network.c tests/support/cheap_pins.c tests/support/no_syncs.c
tests_unit_store_network_LDADD = libstoretest.la $(LDADD)
tests_unit_store_network_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=fstatfs,--wrap=pread,--wrap=stat,--wrap=fstat,--wrap=posix_fadvise
test_programs += tests/unit/store/crashes
tests_unit_store_crashes_SOURCES = tests/unit/store/crashes.c tests/support/cheap_pins.c \
	tests/unit/store/disk_model.c tests/unit/store/disk_model.h
tests_unit_store_crashes_LDADD = libstoretest.la $(LDADD)

test_programs += tests/unit/token/newer_keys
tests_unit_token_newer_keys_SOURCES = tests/unit/token/newer_keys.c tests/support/cheap_pins.c tests/support/no_syncs.c

test_programs += tests/unit/token/allocation
tests_unit_token_allocation_SOURCES = tests/unit/token/allocation.c tests/support/cheap_pins.c tests/support/no_syncs.c \
	tests/unit/token/failing_memory.c tests/unit/token/failing_memory.h
tests_unit_token_allocation_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free \
	-Wl,--wrap=secret_alloc,--wrap=secret_free,--wrap=mmap
