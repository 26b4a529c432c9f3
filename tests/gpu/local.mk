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
