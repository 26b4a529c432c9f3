dnl GPUHSM_CUDA
dnl Looks for the CUDA toolkit. Sets NVCC, CUDA_CPPFLAGS (for cuda.h), CUDA_ARCHS (numbers, such as
dnl "80 90"), CUDA_HAS_90A (empty unless the wide tile is to be built), the macro CUDA_TOOLKIT, and the
dnl conditional and macro HAVE_CUDA. Nothing links with CUDA: the driver is opened at run time.
AC_DEFUN([GPUHSM_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [build the CUDA engine, with the toolkit in DIR @<:@if nvcc is found@:>@])],
    [], [with_cuda=check])
AC_ARG_WITH([cuda-archs],
    [AS_HELP_STRING([--with-cuda-archs=LIST],
        [compute capabilities to build kernels for @<:@those of "80 86 89 90 100 110 120" that nvcc knows@:>@])],
    [], [with_cuda_archs=yes])
AC_ARG_VAR([NVCC], [CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [CUDA compiler flags])

AS_CASE([$with_cuda],
    [no], [NVCC=],
    [yes|check], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH$PATH_SEPARATOR/usr/local/cuda/bin])],
    [AC_PATH_PROG([NVCC], [nvcc], [], [$with_cuda/bin])])

gpuhsm_cuda_problem="nvcc was not found"
AS_IF([test -n "$NVCC"], [
    gpuhsm_cuda_problem=
    _GPUHSM_CUDA_HEADER
    _GPUHSM_CUDA_ARCHS
])

AS_IF([test -z "$gpuhsm_cuda_problem"], [
    AC_DEFINE([HAVE_CUDA], [1], [Define if the CUDA kernels are built.])
    AC_DEFINE_UNQUOTED([CUDA_TOOLKIT], ["$("$NVCC" --version | sed -n 's/.*release \(@<:@0-9.@:>@*\).*/\1/p')"],
        [The version of nvcc.])
], [
    AS_CASE([$with_cuda],
        [no], [],
        [check], [AC_MSG_NOTICE([building without CUDA: $gpuhsm_cuda_problem])],
        [AC_MSG_ERROR([cannot build with CUDA: $gpuhsm_cuda_problem])])
    NVCC= CUDA_CPPFLAGS= CUDA_ARCHS= CUDA_HAS_90A=
])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_ARCHS])
AC_SUBST([CUDA_HAS_90A])
AM_CONDITIONAL([HAVE_CUDA], [test -n "$NVCC"])
])

dnl NVIDIA's toolkit keeps cuda.h beside nvcc's folder. Debian's has it in /usr/include, which must not
dnl be named with -isystem: that breaks the C++ library's #include_next.
AC_DEFUN([_GPUHSM_CUDA_HEADER], [
gpuhsm_cuda_home=$(dirname "$(dirname "$(readlink -f "$(command -v "$NVCC")")")")
AS_IF([test "$gpuhsm_cuda_home" != /usr && test -f "$gpuhsm_cuda_home/include/cuda.h"],
    [CUDA_CPPFLAGS="-isystem $gpuhsm_cuda_home/include"])
gpuhsm_saved_flags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
AC_CHECK_HEADER([cuda.h], [], [gpuhsm_cuda_problem="cuda.h was not found"])
CPPFLAGS=$gpuhsm_saved_flags
])

AC_DEFUN([_GPUHSM_CUDA_ARCHS], [
AC_MSG_CHECKING([which GPUs to build for])
AS_IF([test "$with_cuda_archs" = yes], [
    gpuhsm_known_archs=$("$NVCC" --list-gpu-code 2>&AS_MESSAGE_LOG_FD)
    for gpuhsm_arch in 80 86 89 90 100 110 120; do
        AS_IF([echo "$gpuhsm_known_archs" | grep -qx "sm_$gpuhsm_arch"],
            [CUDA_ARCHS="${CUDA_ARCHS:+$CUDA_ARCHS }$gpuhsm_arch"])
    done
], [
    CUDA_ARCHS=$(echo "$with_cuda_archs" | sed 's/sm_//g; s/,/ /g')
])
AC_MSG_RESULT([${CUDA_ARCHS:-none}])

AS_IF([test -z "$CUDA_ARCHS"], [gpuhsm_cuda_problem="$NVCC knows no GPU from sm_80 on"])
echo '__global__ void probe(int *out, const __grid_constant__ int in) { *out = in; }' >conftest.cu
for gpuhsm_arch in $CUDA_ARCHS; do
    AS_IF(["$NVCC" $NVCCFLAGS -ptx -arch="sm_$gpuhsm_arch" -o conftest.ptx conftest.cu >&AS_MESSAGE_LOG_FD 2>&1],
        [], [gpuhsm_cuda_problem="$NVCC cannot compile for sm_$gpuhsm_arch, or is older than 11.7 (see config.log)"])
    dnl One compilation shows that nvcc works with the host's compiler; a list from the user is checked in full.
    test "$with_cuda_archs" = yes && break
done
AS_CASE([" $CUDA_ARCHS "], [*" 90 "*], [
    AS_IF(["$NVCC" $NVCCFLAGS -ptx -arch=compute_90a -o conftest.ptx conftest.cu >&AS_MESSAGE_LOG_FD 2>&1],
        [CUDA_HAS_90A=yes], [AC_MSG_NOTICE([building without the wide tile, which needs nvcc 12.0 or later])])
])
rm -f conftest.cu conftest.ptx
])
