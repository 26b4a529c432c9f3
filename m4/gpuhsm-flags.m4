dnl GPUHSM_ADD_FLAGS(VARIABLE, FLAGS)
dnl Appends to VARIABLE each of FLAGS with which the current language compiles and links in silence.
AC_DEFUN([GPUHSM_ADD_FLAGS], [
for gpuhsm_flag in $2; do
    AC_MSG_CHECKING([whether the _AC_LANG compiler takes $gpuhsm_flag])
    gpuhsm_saved_flags=$[]_AC_LANG_PREFIX[]FLAGS
    _AC_LANG_PREFIX[]FLAGS="$gpuhsm_saved_flags -Werror $gpuhsm_flag"
    AC_LINK_IFELSE([AC_LANG_SOURCE([[#include <string.h>
                                     int main(void) { return 0; }]])],
        [AC_MSG_RESULT([yes]); $1="$$1 $gpuhsm_flag"],
        [AC_MSG_RESULT([no])])
    _AC_LANG_PREFIX[]FLAGS=$gpuhsm_saved_flags
done
])

dnl GPUHSM_CXX17
dnl Sets the conditional HAVE_CXX. Only tests that run kernel source on the host need C++.
AC_DEFUN([GPUHSM_CXX17], [
AC_LANG_PUSH([C++])
AC_MSG_CHECKING([for a C++17 compiler])
gpuhsm_saved_flags=$CXXFLAGS
CXXFLAGS="$CXXFLAGS -std=c++17"
AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <optional>]], [[return std::optional<int>(0).value();]])],
    [gpuhsm_have_cxx=yes], [gpuhsm_have_cxx=no])
CXXFLAGS=$gpuhsm_saved_flags
AC_MSG_RESULT([$gpuhsm_have_cxx])
AC_LANG_POP([C++])
AM_CONDITIONAL([HAVE_CXX], [test "$gpuhsm_have_cxx" = yes])
])

dnl GPUHSM_COMPILER_FLAGS
dnl Sets WARN_CFLAGS, WARN_CXXFLAGS, and HARDEN_FLAGS and SANITIZER_FLAGS for both languages.
AC_DEFUN([GPUHSM_COMPILER_FLAGS], [
AC_ARG_ENABLE([werror],
    [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])],
    [], [enable_werror=no])
AC_ARG_ENABLE([sanitizer],
    [AS_HELP_STRING([--enable-sanitizer=LIST], [build with -fsanitize=LIST, such as address,undefined or thread])],
    [], [enable_sanitizer=no])
AC_ARG_ENABLE([fuzzers],
    [AS_HELP_STRING([--enable-fuzzers], [build the libFuzzer targets with the tests; needs clang and a sanitizer])],
    [], [enable_fuzzers=no])

WARN_CXXFLAGS="-Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wundef -Wvla -Wpointer-arith -Wimplicit-fallthrough"
AS_IF([test "$enable_werror" = yes], [WARN_CXXFLAGS="$WARN_CXXFLAGS -Werror"])
WARN_CFLAGS="$WARN_CXXFLAGS -Wmissing-prototypes -Wstrict-prototypes -Wold-style-definition"
GPUHSM_ADD_FLAGS([WARN_CFLAGS], [-Wduplicated-cond -Wlogical-op])

GPUHSM_ADD_FLAGS([HARDEN_FLAGS],
    [-fstack-protector-strong -fstack-clash-protection -fcf-protection -mbranch-protection=standard])

AS_IF([test "$enable_sanitizer" = yes], [enable_sanitizer=address,undefined])
AS_IF([test "$enable_sanitizer" = no], [
    dnl Fortified calls hide accesses from the sanitizers. The probe fails, as it should, where the
    dnl compiler already asks for a higher level.
    GPUHSM_ADD_FLAGS([HARDEN_FLAGS], [-D_FORTIFY_SOURCE=2])
], [
    GPUHSM_ADD_FLAGS([SANITIZER_FLAGS], [-fsanitize=$enable_sanitizer])
    AS_IF([test -z "$SANITIZER_FLAGS"], [AC_MSG_ERROR([$CC cannot build with -fsanitize=$enable_sanitizer])])
    SANITIZER_FLAGS="$SANITIZER_FLAGS -fno-sanitize-recover=all -fno-omit-frame-pointer"
    dnl GCC defines these itself, and clang does not.
    AS_CASE([$enable_sanitizer],
        [*address*], [SANITIZER_FLAGS="$SANITIZER_FLAGS -D__SANITIZE_ADDRESS__=1"],
        [*thread*], [SANITIZER_FLAGS="$SANITIZER_FLAGS -D__SANITIZE_THREAD__=1"])
])

AS_IF([test "$enable_fuzzers" = yes], [
    AS_IF([test "$enable_sanitizer" = no], [AC_MSG_ERROR([--enable-fuzzers needs --enable-sanitizer])])
    GPUHSM_ADD_FLAGS([gpuhsm_coverage], [-fsanitize=fuzzer-no-link])
    AS_IF([test -z "$gpuhsm_coverage"], [AC_MSG_ERROR([$CC has no libFuzzer; use CC=clang])])
    SANITIZER_FLAGS="$SANITIZER_FLAGS$gpuhsm_coverage"
])
AM_CONDITIONAL([FUZZERS], [test "$enable_fuzzers" = yes])

AC_SUBST([WARN_CFLAGS])
AC_SUBST([WARN_CXXFLAGS])
AC_SUBST([HARDEN_FLAGS])
AC_SUBST([SANITIZER_FLAGS])
])
