# Tests of the GPU engine and the queue. All but tests/gpu/device run without a GPU.

check_LTLIBRARIES += libgpusamples.la
libgpusamples_la_SOURCES = tests/gpu/samples.c tests/gpu/samples.h tests/gpu/workload.c tests/gpu/workload.h

test_programs += tests/gpu/device
tests_gpu_device_LDADD = libgpusamples.la $(LDADD)

check_PROGRAMS += tests/gpu/kernel_bench
tests_gpu_kernel_bench_LDADD = libgpusamples.la $(LDADD)

if HAVE_CXX
test_programs += tests/gpu/emulated_public
tests_gpu_emulated_public_SOURCES = tests/gpu/emulated_public.cc tests/gpu/emulator.cc tests/gpu/emulator.h
tests_gpu_emulated_public_CXXFLAGS = $(tests_gpu_emulated_kernels_CXXFLAGS)

test_programs += tests/gpu/emulated_kernels
tests_gpu_emulated_kernels_SOURCES = tests/gpu/emulated_kernels.cc tests/gpu/emulator.cc tests/gpu/emulator.h
tests_gpu_emulated_kernels_CXXFLAGS = $(AM_CXXFLAGS) -Wno-unknown-pragmas -fno-strict-aliasing
tests_gpu_emulated_kernels_LDADD = libgpusamples.la $(LDADD)

test_programs += tests/gpu/sdpf_number
tests_gpu_sdpf_number_SOURCES = tests/gpu/sdpf_number.cc tests/gpu/emulator.cc tests/gpu/emulator.h
tests_gpu_sdpf_number_CXXFLAGS = $(tests_gpu_emulated_kernels_CXXFLAGS)
endif

if HAVE_GMP
bigint_operands = tests/gpu/bigint_operands.c tests/gpu/bigint_operands.h

test_programs += tests/gpu/bigint
tests_gpu_bigint_SOURCES = tests/gpu/bigint.c $(bigint_operands)
tests_gpu_bigint_LDADD = libgpubigint.la $(LDADD) -lgmp

check_PROGRAMS += tests/gpu/bigint_bench
tests_gpu_bigint_bench_SOURCES = tests/gpu/bigint_bench.c $(bigint_operands)
tests_gpu_bigint_bench_LDADD = $(tests_gpu_bigint_LDADD)

if HAVE_CXX
test_programs += tests/gpu/emulated_bigint
tests_gpu_emulated_bigint_SOURCES = $(tests_gpu_bigint_SOURCES) gpu/bigint.c tests/gpu/bigint_emulated_driver.c \
	tests/gpu/bigint_emulator.cc tests/gpu/bigint_emulator.h tests/gpu/emulator.cc
tests_gpu_emulated_bigint_CPPFLAGS = $(AM_CPPFLAGS) -DEMULATED
tests_gpu_emulated_bigint_CXXFLAGS = $(tests_gpu_emulated_kernels_CXXFLAGS)
tests_gpu_emulated_bigint_LDADD = $(LDADD) -lgmp
endif
endif
