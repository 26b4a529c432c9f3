test_scripts += \
	tests/command/backup.sh \
	tests/command/bench.sh \
	tests/command/certificates.sh \
	tests/command/check.sh \
	tests/command/exposed_keys.sh \
	tests/command/import.sh \
	tests/command/import_refusals.sh \
	tests/command/installed.sh \
	tests/command/manage.sh \
	tests/command/migrate.sh \
	tests/command/names.sh \
	tests/command/outputs.sh \
	tests/command/passwords.sh \
	tests/command/races.sh \
	tests/command/pins.sh \
	tests/command/sign.sh \
	tests/command/key_usage.sh \
	tests/command/lattice.sh
EXTRA_DIST += tests/data/backup-format-1.bin tests/data/every-kind-format-1.bin tests/data/every-kind-format-1.sql \
	tests/data/every-kind-format-2.bin tests/data/every-kind-format-2.sql tests/data/softhsm.sql \
	tests/support/command.sh

# It is also preloaded, and so reaches programs that have no sanitizer's runtime.
check_LTLIBRARIES += tests/command/faulty_module.la
tests_command_faulty_module_la_CFLAGS = $(filter-out $(SANITIZER_FLAGS),$(AM_CFLAGS))
tests_command_faulty_module_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere

check_LTLIBRARIES += tests/command/unknown_openssl.la
tests_command_unknown_openssl_la_LIBADD = $(LIBCRYPTO_LIBS)
tests_command_unknown_openssl_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere
