# The stand-in driver, and the tests that run against it.

check_LTLIBRARIES += tests/gpu/stand_in/libcuda.la
tests_gpu_stand_in_libcuda_la_SOURCES = \
	tests/gpu/stand_in/entries.c \
	tests/gpu/stand_in/faults.c \
	tests/gpu/stand_in/host_abi.h \
	tests/gpu/stand_in/internal.h \
	tests/gpu/stand_in/kernels.c \
	tests/gpu/stand_in/objects.c \
	tests/gpu/stand_in/public.c \
	tests/gpu/stand_in/rsa.c \
	tests/gpu/stand_in/rsa.h \
	tests/gpu/stand_in/stand_in.h
tests_gpu_stand_in_libcuda_la_LIBADD = $(LIBCRYPTO_LIBS)
# Without -rpath, libtool makes no shared library of one that is never installed.
tests_gpu_stand_in_libcuda_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1 -rpath /nowhere -Wl,-Bsymbolic

check_LTLIBRARIES += libstandinfixture.la
libstandinfixture_la_SOURCES = tests/gpu/stand_in/fixture.c tests/gpu/stand_in/fixture.h

stand_in_libs = libstandinfixture.la tests/gpu/stand_in/libcuda.la libgpusamples.la $(LDADD)
stand_in_flags = $(AM_LDFLAGS) -no-install -Wl,--wrap=gpu_image,--wrap=threads_count_cores,--wrap=clock_gettime

test_programs += tests/gpu/public
tests_gpu_public_LDADD = $(stand_in_libs)
tests_gpu_public_LDFLAGS = $(stand_in_flags)

test_programs += tests/gpu/queue
tests_gpu_queue_LDADD = $(stand_in_libs)
tests_gpu_queue_LDFLAGS = $(stand_in_flags)

test_programs += tests/gpu/faults
tests_gpu_faults_LDADD = $(stand_in_libs)
tests_gpu_faults_LDFLAGS = $(stand_in_flags) -Wl,--wrap=log_write

test_programs += tests/gpu/several
tests_gpu_several_LDADD = $(stand_in_libs)
tests_gpu_several_LDFLAGS = $(stand_in_flags)

test_programs += tests/gpu/guest_of_stand_in
tests_gpu_guest_of_stand_in_SOURCES = tests/gpu/guest.c
tests_gpu_guest_of_stand_in_CPPFLAGS = $(AM_CPPFLAGS) -DSTAND_IN
tests_gpu_guest_of_stand_in_LDADD = librealgpu.la $(stand_in_libs)
tests_gpu_guest_of_stand_in_LDFLAGS = $(stand_in_flags)

test_programs += tests/gpu/races
tests_gpu_races_SOURCES = tests/gpu/races.c tests/unit/cheap_pins.c tests/unit/no_syncs.c
tests_gpu_races_LDADD = $(stand_in_libs)
tests_gpu_races_LDFLAGS = $(stand_in_flags)

if HAVE_OPENCL
check_LTLIBRARIES += tests/gpu/stand_in/libicd.la
tests_gpu_stand_in_libicd_la_SOURCES = tests/gpu/stand_in/icd.c tests/gpu/stand_in/icd.h tests/gpu/stand_in/rsa.c
tests_gpu_stand_in_libicd_la_LIBADD = $(LIBCRYPTO_LIBS)
tests_gpu_stand_in_libicd_la_LDFLAGS = $(AM_LDFLAGS) -rpath /nowhere

test_programs += tests/gpu/opencl
tests_gpu_opencl_LDADD = tests/gpu/stand_in/libicd.la libgpusamples.la $(LDADD)
tests_gpu_opencl_LDFLAGS = $(AM_LDFLAGS) -no-install -Wl,--wrap=dlopen
endif
