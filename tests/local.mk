TESTS = $(test_programs) $(test_scripts)
EXTRA_DIST += $(test_scripts)

TEST_EXTENSIONS = .sh
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
SH_LOG_DRIVER = $(LOG_DRIVER)
SH_LOG_COMPILER = bash
AM_TESTS_ENVIRONMENT = \
	export TEST_MODULE='$(abs_top_builddir)/.libs/libgpuhsm.so'; \
	export TEST_BUILDDIR='$(abs_top_builddir)' TEST_SRCDIR='$(abs_top_srcdir)';

# What a test program links with, unless it sets its own _LDADD.
LDADD = libharness.la $(layers) $(system_libs)

check_LTLIBRARIES += libharness.la
libharness_la_SOURCES = \
	tests/support/harness.c \
	tests/support/harness.h \
	tests/support/harness_tools.c
