# One non-recursive makefile. Each folder's local.mk adds to the lists that start here.

ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) -I$(top_srcdir)/include -I$(top_builddir) \
	$(patsubst -I%,-isystem %,$(P11_KIT_CFLAGS)) $(LIBCRYPTO_CFLAGS) $(SQLITE_CFLAGS) $(ARGON2_CFLAGS) \
	$(JANSSON_CFLAGS) $(filter-out $(P11_KIT_CFLAGS),$(MICROHTTPD_CFLAGS)) $(CUDA_CPPFLAGS)
AM_CFLAGS = -std=c11 -pthread $(WARN_CFLAGS) $(HARDEN_FLAGS) $(SANITIZER_FLAGS)
AM_CXXFLAGS = -std=c++17 -pthread $(WARN_CXXFLAGS) $(HARDEN_FLAGS) $(SANITIZER_FLAGS)
AM_LDFLAGS = -Wl,-z,relro,-z,now,-z,noexecstack -Wl,--as-needed

bin_PROGRAMS =
noinst_PROGRAMS =
noinst_LTLIBRARIES =
noinst_HEADERS =
check_PROGRAMS = $(test_programs)
check_LTLIBRARIES =
dist_man_MANS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = README.md CHANGELOG.md CONTRIBUTING.md bootstrap docs

# What `make check` runs. Each prints TAP.
test_programs =
test_scripts =

# The layers, each before those that it uses, and the system's libraries under them.
layers = libpkcs11.la libremote.la libtoken.la libqueue.la libgpu.la libstore.la libhsmcrypto.la libcommon.la
system_libs = $(SQLITE_LIBS) $(ARGON2_LIBS) $(LIBCRYPTO_LIBS)

# -Bsymbolic keeps the function tables pointing at our own C_* functions in a host that has loaded another
# module globally. -z nodelete keeps fork handlers and thread destructors valid after dlclose.
lib_LTLIBRARIES = libgpuhsm.la
libgpuhsm_la_SOURCES =
libgpuhsm_la_LIBADD = $(layers) $(system_libs)
libgpuhsm_la_LDFLAGS = $(AM_LDFLAGS) -avoid-version -shared -Wl,-z,nodelete -Wl,-Bsymbolic \
	-Wl,--version-script=$(srcdir)/pkcs11/exports.map
EXTRA_libgpuhsm_la_DEPENDENCIES = pkcs11/exports.map
EXTRA_DIST += pkcs11/exports.map

include common/local.mk
include crypto/local.mk
include store/local.mk
include gpu/local.mk
include queue/local.mk
include token/local.mk
include remote/local.mk
include pkcs11/local.mk
include gpu/bigint/local.mk
include daemon/local.mk
include tools/local.mk
include python/local.mk
include examples/local.mk
include packaging/local.mk
include tests/local.mk
include tests/unit/local.mk
include tests/gpu/local.mk
include tests/queue/local.mk
include tests/command/local.mk
include tests/daemon/local.mk
include tests/fuzz/local.mk

# For .ci/lint, which hands the same flags to clang-tidy.
.PHONY: print-cppflags
print-cppflags:
	@: $(info $(DEFS) $(AM_CPPFLAGS) $(CPPFLAGS))
