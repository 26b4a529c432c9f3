AC_PREREQ([2.69])
AC_INIT([gpuhsm], [0.1.0])
AC_CONFIG_SRCDIR([common/cryptoki.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AC_PROG_AWK
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

PKG_CHECK_MODULES([LIBCRYPTO], [libcrypto >= 3.0.0])
dnl Only deprecated functions keep keys from a host's default ENGINE.
gpuhsm_saved_flags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $LIBCRYPTO_CFLAGS"
AC_CHECK_DECL([SHA256_Init], [],
    [AC_MSG_ERROR([gpuhsm needs OpenSSL's deprecated functions, which no-deprecated or OPENSSL_NO_DEPRECATED hides])],
    [[#include <openssl/sha.h>]])
CPPFLAGS=$gpuhsm_saved_flags
dnl Nothing links with libssl, which is loaded when TLS is asked for.
PKG_CHECK_MODULES([LIBSSL], [libssl >= 3.0.0])
PKG_CHECK_MODULES([SQLITE], [sqlite3 >= 3.31.0])
PKG_CHECK_MODULES([ARGON2], [libargon2])
dnl Only the command links with Jansson and p11-kit. The rest uses p11-kit's PKCS#11 header.
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11])
PKG_CHECK_MODULES([P11_KIT], [p11-kit-1])
dnl Only the daemon links with it.
PKG_CHECK_MODULES([MICROHTTPD], [libmicrohttpd >= 0.9.71])
AC_ARG_VAR([P11_KIT_DIR], [where to install the p11-kit module file])
AC_SUBST([P11_KIT_SYSTEM_DIR], [$($PKG_CONFIG --variable=p11_module_configs p11-kit-1)])
AC_SEARCH_LIBS([dlopen], [dl])
dnl Only the tests of the large-integer library use GMP.
AC_CHECK_HEADER([gmp.h], [gpuhsm_have_gmp=yes], [gpuhsm_have_gmp=no])
AM_CONDITIONAL([HAVE_GMP], [test "$gpuhsm_have_gmp" = yes])

dnl Only the tests' mock of an OpenCL driver needs the headers, and the loader with them.
PKG_CHECK_EXISTS([OpenCL], [gpuhsm_have_opencl=yes], [gpuhsm_have_opencl=no])
AM_CONDITIONAL([HAVE_OPENCL], [test "$gpuhsm_have_opencl" = yes])

GPUHSM_CXX17
GPUHSM_COMPILER_FLAGS
GPUHSM_CUDA

AC_CONFIG_FILES([Makefile gpu/bigint/gpuhsm-bigint.pc pkcs11/gpuhsm.pc])
AC_OUTPUT

AC_MSG_NOTICE([gpuhsm $PACKAGE_VERSION
  prefix:              $prefix
  CUDA kernels:        ${CUDA_ARCHS:-none}
  C++17 for tests:     $gpuhsm_have_cxx
  GMP for tests:       $gpuhsm_have_gmp
  OpenCL for tests:    $gpuhsm_have_opencl
  warnings are errors: $enable_werror
  sanitizers:          $enable_sanitizer])
