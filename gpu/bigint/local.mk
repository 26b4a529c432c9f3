# The large-integer library. It shares the CUDA driver's sources with the module, and neither needs the other.
# A build without CUDA installs the same files, and gpuhsm_bigint_open then fails and says why.

# -z nodelete keeps the code of a thread that was left waiting for a hung GPU.
lib_LTLIBRARIES += libgpuhsm-bigint.la
libgpuhsm_bigint_la_SOURCES = \
	common/threads.c \
	common/watchdog.c \
	gpu/bigint/bigint.c \
	gpu/bigint/cuda.c \
	gpu/bigint/driver.h \
	gpu/bigint/layout.h \
	gpu/cuda/driver.c \
	gpu/driver.c
libgpuhsm_bigint_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/gpu/bigint/exports.map
EXTRA_libgpuhsm_bigint_la_DEPENDENCIES = gpu/bigint/exports.map
EXTRA_DIST += gpu/bigint/exports.map gpu/kernels/bigint/bigint.cu

pkgconfig_DATA += gpu/bigint/gpuhsm-bigint.pc
pkginclude_HEADERS += include/gpuhsm/bigint.cuh include/gpuhsm/bigint.h
bigintincludedir = $(pkgincludedir)/bigint
bigintinclude_HEADERS = \
	include/gpuhsm/bigint/divide.cuh \
	include/gpuhsm/bigint/ladder.cuh \
	include/gpuhsm/bigint/limbs.cuh \
	include/gpuhsm/bigint/montgomery.cuh \
	include/gpuhsm/bigint/multiply.cuh \
	include/gpuhsm/bigint/words.cuh

if HAVE_CUDA
# These kernels are many, and use nothing new, so they are translated once.
bigint_targets = -arch=compute_$(firstword $(CUDA_ARCHS)) -code=compute_$(firstword $(CUDA_ARCHS)) \
	$(addprefix -code=sm_,$(major_archs))
bigint_object = gpu/bigint/cuda.lo
$(bigint_object): gpu/bigint.fatbin
all_fatbins += gpu/bigint.fatbin
endif
