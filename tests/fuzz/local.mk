# libFuzzer targets, in a build with --enable-fuzzers. .ci/sanitizers runs each that is listed in `fuzzers`.

fuzzers =
if FUZZERS
check_PROGRAMS += $(fuzzers)
check_LTLIBRARIES += libfuzz.la
libfuzz_la_SOURCES = \
	tests/fuzz/support/arguments.c \
	tests/fuzz/support/arguments.h \
	tests/fuzz/support/attribute_types.c \
	tests/fuzz/support/attribute_types.h \
	tests/fuzz/support/fuzz.c \
	tests/fuzz/support/fuzz.h \
	tests/fuzz/support/mechanisms.c \
	tests/fuzz/support/token.c \
	tests/fuzz/support/token.h \
	tests/support/cheap_pins.c \
	tests/support/no_syncs.c
# Objects of its own, since test programs have the last two files too.
libfuzz_la_CPPFLAGS = $(AM_CPPFLAGS)

fuzz_libs = libfuzz.la $(LDADD)
fuzz_flags = $(AM_LDFLAGS) -fsanitize=fuzzer -Wl,-u,LLVMFuzzerInitialize,-u,argon2id_ctx,-u,fdatasync

fuzzers += tests/fuzz/attribute_list
tests_fuzz_attribute_list_LDADD = $(fuzz_libs)
tests_fuzz_attribute_list_LDFLAGS = $(fuzz_flags)

fuzzers += tests/fuzz/backup
tests_fuzz_backup_LDADD = $(fuzz_libs)
tests_fuzz_backup_LDFLAGS = $(fuzz_flags)

fuzzers += tests/fuzz/calls
tests_fuzz_calls_LDADD = $(fuzz_libs)
tests_fuzz_calls_LDFLAGS = $(fuzz_flags)

fuzzers += tests/fuzz/key_file
tests_fuzz_key_file_LDADD = $(fuzz_libs) $(command_libs)
tests_fuzz_key_file_LDFLAGS = $(fuzz_flags)
tests_fuzz_key_file_SOURCES = tests/fuzz/key_file.c tools/token/template.c tools/token/curve.c \
	$(keyfile_sources) tools/token/hash.c tools/token/key_attributes.c tools/token/lattice.c \
	tools/token/module.c tools/io/encoding.c tools/io/output.c tools/io/password.c tools/io/signals.c \
	tools/token/target.c tools/token/uri.c

fuzzers += tests/fuzz/mechanisms
tests_fuzz_mechanisms_LDADD = $(fuzz_libs)
tests_fuzz_mechanisms_LDFLAGS = $(fuzz_flags)

fuzzers += tests/fuzz/settings
tests_fuzz_settings_LDADD = $(fuzz_libs)
tests_fuzz_settings_LDFLAGS = $(fuzz_flags)

fuzzers += tests/fuzz/softhsm
tests_fuzz_softhsm_LDADD = $(fuzz_libs) $(command_libs)
tests_fuzz_softhsm_LDFLAGS = $(fuzz_flags)
tests_fuzz_softhsm_SOURCES = tests/fuzz/softhsm.c tools/softhsm/database.c tools/softhsm/record.c \
	tools/softhsm/source.c tools/io/output.c

fuzzers += tests/fuzz/store
tests_fuzz_store_LDADD = $(fuzz_libs)
tests_fuzz_store_LDFLAGS = $(fuzz_flags)

fuzzers += tests/fuzz/templates
tests_fuzz_templates_LDADD = $(fuzz_libs)
tests_fuzz_templates_LDFLAGS = $(fuzz_flags)

fuzzers += tests/fuzz/uri
tests_fuzz_uri_LDADD = $(fuzz_libs) $(command_libs)
tests_fuzz_uri_LDFLAGS = $(fuzz_flags)
tests_fuzz_uri_SOURCES = tests/fuzz/uri.c tools/token/module.c tools/io/output.c tools/token/uri.c

fuzzers += tests/fuzz/wire
tests_fuzz_wire_LDADD = libserver.la $(fuzz_libs)
tests_fuzz_wire_LDFLAGS = $(fuzz_flags)
endif

.PHONY: fuzzers print-fuzzers
fuzzers: $(fuzzers)
print-fuzzers:
	@: $(info $(fuzzers))
