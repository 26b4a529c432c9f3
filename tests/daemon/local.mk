test_programs += tests/daemon/audit tests/daemon/clients tests/daemon/faults tests/daemon/restart tests/daemon/roles tests/daemon/wire
test_programs += tests/daemon/tls
test_scripts += tests/daemon/operation.sh
noinst_HEADERS += tests/daemon/settings.h tests/daemon/support.h
tests_daemon_audit_LDADD = $(LDADD) $(JANSSON_LIBS)
tests_daemon_roles_LDADD = $(LDADD) $(JANSSON_LIBS)
tests_daemon_tls_LDADD = libserver.la $(LDADD) $(JANSSON_LIBS) $(LIBSSL_LIBS)

test_programs += tests/daemon/gpus
tests_daemon_gpus_LDADD = libserver.la $(mock_libs)
tests_daemon_gpus_LDFLAGS = $(mock_flags)

test_programs += tests/daemon/workers
tests_daemon_workers_LDADD = libserver.la $(LDADD)

# Built with the tests, and run by hand.
check_PROGRAMS += tests/bench/daemon

# These run a second time, through a daemon. TEST_DAEMON=1 does the same for any other.
through_daemon = \
	tests/clients/examples.sh \
	tests/clients/pkcs11-tool.sh \
	tests/command/backup.sh \
	tests/command/check.sh \
	tests/command/names.sh \
	tests/module/aes \
	tests/module/async \
	tests/module/backup \
	tests/module/batch \
	tests/module/cancellation \
	tests/module/curve_vectors \
	tests/module/curves \
	tests/module/deriving \
	tests/module/digests \
	tests/module/ecdh \
	tests/module/guest \
	tests/module/hmac \
	tests/module/interfaces \
	tests/module/key_policy \
	tests/module/lattice \
	tests/module/messages \
	tests/module/migration \
	tests/module/misuse \
	tests/module/model \
	tests/module/objects \
	tests/module/pins \
	tests/module/processes \
	tests/module/random \
	tests/module/revoked \
	tests/module/rsa_encrypt \
	tests/module/rsa_keys \
	tests/module/rsa_sign \
	tests/module/sessions \
	tests/module/slots \
	tests/module/threads \
	tests/module/wrap_policy \
	tests/module/wrapping
TESTS += $(through_daemon:=.daemon.sh)
CLEANFILES += $(through_daemon:=.daemon.sh)

%.daemon.sh: %
	$(AM_V_GEN)$(MKDIR_P) $(@D) && echo 'TEST_DAEMON=1 exec $(if $(filter %.sh,$<),bash )"$(abspath $<)"' >$@
