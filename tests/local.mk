TESTS = $(test_programs) $(test_scripts)
EXTRA_DIST += $(test_scripts)

# What .ci/quick runs.
quick_tests = $(filter-out $(slow_tests),$(filter tests/module/% tests/unit/%,$(test_programs))) \
	tests/command/manage.sh tests/daemon/clients tests/daemon/wire tests/module/library.sh \
	tests/project/docs.sh tests/queue/queue
slow_tests = tests/module/backup tests/unit/store/crashes tests/unit/store/damage tests/unit/token/allocation
# The programs that TESTS needs built.
needed_programs = $(filter $(test_programs),$(TESTS:.daemon.sh=)) tests/gpu/timing/public_fields

# What .ci/sanitizers runs under AddressSanitizer. For time, that leaves out the allocation sweep, which counts
# its own leaks, the OpenCL kernel, which is not instrumented, and most second runs through the daemon.
sanitized_tests = $(filter-out tests/unit/token/allocation tests/gpu/portable,$(test_programs) $(test_scripts)) \
	$(patsubst %,tests/module/%.daemon.sh,async batch misuse objects wrapping)

# Those that it also runs under ThreadSanitizer.
threaded_tests = \
	tests/daemon/audit \
	tests/daemon/clients \
	tests/daemon/faults \
	tests/daemon/gpus \
	tests/daemon/restart \
	tests/daemon/roles \
	tests/daemon/tls \
	tests/queue/faults \
	tests/queue/wide \
	tests/queue/public \
	tests/queue/queue \
	tests/queue/races \
	tests/queue/several \
	tests/module/async \
	tests/module/batch \
	tests/module/threads \
	tests/unit/common/handles \
	tests/unit/token/key_lifetime \
	tests/unit/crypto/rsa_key \
	tests/unit/common/secret \
	tests/unit/store/sharing

TEST_EXTENSIONS = .sh
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
SH_LOG_DRIVER = $(LOG_DRIVER)
SH_LOG_COMPILER = bash
AM_TESTS_ENVIRONMENT = \
	export TEST_MODULE='$(abs_top_builddir)/.libs/libgpuhsm.so'; \
	export POCL_CACHE_DIR=$${POCL_CACHE_DIR:-'$(abs_top_builddir)/tests/pocl-cache'}; \
	export TEST_BUILDDIR='$(abs_top_builddir)' TEST_SRCDIR='$(abs_top_srcdir)' NVCC='$(NVCC)'; \
	$(if $(has_cheap_pins),export LD_PRELOAD='$(abspath $(cheap_pins))';)

# Argon2id would take most of the time of the module's and the command's tests, so they get a cheap one. These few
# need the real one, for stored examples or for what it does in memory. A sanitizer's runtime must be loaded first.
real_pin_tests = tests/command/backup% tests/command/exposed_keys% tests/command/pins% tests/module/allocators% \
	tests/module/secrets%
cheap_pins = $(if $(SANITIZER_FLAGS),,$(wildcard tests/support/.libs/cheap_pins.so))
has_cheap_pins = $(and $(filter tests/clients/python/% tests/clients/recipes% tests/command/% tests/module/% tests/daemon/audit% tests/daemon/restart% tests/daemon/roles% tests/daemon/tls%,$(filter-out $(real_pin_tests),$@)),$(cheap_pins))
check_LTLIBRARIES += tests/support/cheap_pins.la
tests_support_cheap_pins_la_CPPFLAGS = $(AM_CPPFLAGS)
tests_support_cheap_pins_la_LIBADD = $(ARGON2_LIBS)
tests_support_cheap_pins_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere

clean-local:
	rm -rf tests/pocl-cache

# What a test program links with, unless it sets its own _LDADD.
LDADD = libclient.la libharness.la $(layers) $(system_libs)

check_LTLIBRARIES += libharness.la
libharness_la_SOURCES = \
	tests/support/threads.c \
	tests/support/threads.h \
	tests/support/harness.c \
	tests/support/harness.h \
	tests/support/harness_tools.c

# For tests that load the module as a client does.
check_LTLIBRARIES += libclient.la
libclient_la_SOURCES = \
	tests/support/client.c \
	tests/support/client.h \
	tests/support/client_objects.c \
	tests/support/client_operations.c \
	tests/support/daemon.c \
	tests/support/daemon.h \
	tests/support/identity.c \
	tests/support/identity.h \
	tests/support/memory_search.c \
	tests/support/memory_search.h \
	tests/support/reference.c \
	tests/support/reference.h \
	tests/support/reference_curves.c \
	tests/support/reference_curves.h \
	tests/support/reference_keys.c \
	tests/support/requests.c \
	tests/support/requests.h \
	tests/support/secrets.c \
	tests/support/secrets.h \
	tests/support/softhsm.c \
	tests/support/softhsm.h \
	tests/support/values.c \
	tests/support/values.h

test_programs += \
	tests/module/aes \
	tests/module/allocators \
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
	tests/module/host_openssl \
	tests/module/interfaces \
	tests/module/key_policy \
	tests/module/lattice \
	tests/module/limits \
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
	tests/module/secrets \
	tests/module/sessions \
	tests/module/slots \
	tests/module/softhsm \
	tests/module/threads \
	tests/module/wrap_policy \
	tests/module/wrapping

# Built with the tests, and run by hand.
check_PROGRAMS += tests/bench/scale

test_scripts += \
	tests/module/library.sh \
	tests/clients/container.sh \
	tests/clients/examples.sh \
	tests/clients/imported.sh \
	tests/clients/java.sh \
	tests/clients/knot.sh \
	tests/clients/p11-kit.sh \
	tests/clients/pkcs11-tool.sh \
	tests/clients/recipes.sh \
	tests/project/bootstrap.sh \
	tests/project/docs.sh

EXTRA_DIST += tests/clients/SignInThreads.java tests/clients/SigningSpeed.java tests/support/tap.sh
