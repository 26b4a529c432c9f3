# The mock driver, and the tests that run against it.

check_LTLIBRARIES += tests/queue/mock/libcuda.la
tests_queue_mock_libcuda_la_SOURCES = \
	tests/queue/mock/entries.c \
	tests/queue/mock/faults.c \
	tests/queue/mock/host_abi.h \
	tests/queue/mock/internal.h \
	tests/queue/mock/kernels.c \
	tests/queue/mock/objects.c \
	tests/queue/mock/public.c \
	tests/queue/mock/rsa.c \
	tests/queue/mock/rsa.h \
	tests/queue/mock/mock.h
tests_queue_mock_libcuda_la_LIBADD = $(LIBCRYPTO_LIBS)
# Without -rpath, libtool makes no shared library of one that is never installed.
tests_queue_mock_libcuda_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1 -rpath /nowhere -Wl,-Bsymbolic

check_LTLIBRARIES += libmockfixture.la
libmockfixture_la_SOURCES = tests/queue/mock/fixture.c tests/queue/mock/fixture.h

mock_libs = libmockfixture.la tests/queue/mock/libcuda.la libgpusamples.la $(LDADD)
mock_flags = $(AM_LDFLAGS) -no-install -Wl,--wrap=gpu_image,--wrap=threads_count_cores,--wrap=clock_gettime \
	-Wl,--wrap=costs_init,--wrap=costs_note_cpu,--wrap=costs_note_gpu,--wrap=costs_note_flight

test_programs += tests/queue/public
tests_queue_public_LDADD = $(mock_libs)
tests_queue_public_LDFLAGS = $(mock_flags)

test_programs += tests/queue/queue
tests_queue_queue_LDADD = $(mock_libs)
tests_queue_queue_LDFLAGS = $(mock_flags)

test_programs += tests/queue/wide
tests_queue_wide_LDADD = $(mock_libs)
tests_queue_wide_LDFLAGS = $(mock_flags) -Wl,--wrap=key_image_recode

test_programs += tests/queue/callbacks
tests_queue_callbacks_LDADD = $(mock_libs)
tests_queue_callbacks_LDFLAGS = $(mock_flags) -Wl,--wrap=threads_create

test_programs += tests/queue/choice
tests_queue_choice_LDADD = $(mock_libs)
tests_queue_choice_LDFLAGS = $(mock_flags)

test_programs += tests/queue/faults
tests_queue_faults_LDADD = $(mock_libs)
tests_queue_faults_LDFLAGS = $(mock_flags) -Wl,--wrap=log_write

test_programs += tests/queue/recovery
tests_queue_recovery_LDADD = $(mock_libs)
tests_queue_recovery_LDFLAGS = $(mock_flags)

test_programs += tests/queue/several
tests_queue_several_LDADD = $(mock_libs)
tests_queue_several_LDFLAGS = $(mock_flags)

test_programs += tests/queue/guest
tests_queue_guest_SOURCES = tests/gpu/device/guest.c
tests_queue_guest_CPPFLAGS = $(AM_CPPFLAGS) -DMOCK
tests_queue_guest_LDADD = librealgpu.la $(mock_libs)
tests_queue_guest_LDFLAGS = $(mock_flags)

test_programs += tests/queue/races
tests_queue_races_SOURCES = tests/queue/races.c tests/support/cheap_pins.c tests/support/no_syncs.c
tests_queue_races_LDADD = $(mock_libs)
tests_queue_races_LDFLAGS = $(mock_flags)

if HAVE_OPENCL
check_LTLIBRARIES += tests/queue/mock/libicd.la
tests_queue_mock_libicd_la_SOURCES = tests/queue/mock/icd.c tests/queue/mock/icd.h tests/queue/mock/rsa.c
tests_queue_mock_libicd_la_LIBADD = $(LIBCRYPTO_LIBS)
tests_queue_mock_libicd_la_LDFLAGS = $(AM_LDFLAGS) -rpath /nowhere

test_programs += tests/queue/opencl
tests_queue_opencl_LDADD = tests/queue/mock/libicd.la libgpusamples.la $(LDADD)
tests_queue_opencl_LDFLAGS = $(AM_LDFLAGS) -no-install -Wl,--wrap=dlopen
endif
