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

# The evidence of constant time: measurements, and a check of the machine code.
timing_method = tests/gpu/timing_keys.c tests/gpu/timing_keys.h tests/gpu/timing_verdict.c \
	tests/gpu/timing_verdict.h tests/support/statistics.c tests/support/statistics.h

test_programs += tests/gpu/timing_method
tests_gpu_timing_method_SOURCES = tests/gpu/timing_method.c $(timing_method)
tests_gpu_timing_method_LDADD = libgpusamples.la $(LDADD) -lm

check_PROGRAMS += tests/gpu/timing
tests_gpu_timing_SOURCES = tests/gpu/timing.c tests/gpu/timing_rig.c tests/gpu/timing_rig.h $(timing_method) \
	tests/gpu/stopwatch.c tests/gpu/stopwatch.h tests/gpu/stopwatch_layout.h
tests_gpu_timing_LDADD = $(tests_gpu_timing_method_LDADD)

test_scripts += tests/gpu/machine_code.sh
check_PROGRAMS += tests/gpu/public_fields
EXTRA_DIST += tests/gpu/leaky.cu tests/gpu/stopwatch.cu tests/gpu/sass/check.py tests/gpu/sass/listing.py \
	tests/gpu/sass/pointers.py tests/gpu/sass/taint.py tests/gpu/sass/test_taint.py

if HAVE_CUDA
# Machine code for the oldest GPU, and PTX for the others. These may spill registers.
tests/gpu/%.fatbin: tests/gpu/%.cu $(kernel_headers)
	$(AM_V_GEN)$(subst -Xptxas --warn-on-spills,,$(nvcc_fatbin)) -arch=sm_$(firstword $(CUDA_ARCHS))
tests/gpu/leaky.fatbin: gpu/kernels/narrow.cu
tests/gpu/stopwatch.fatbin: tests/gpu/stopwatch_layout.h
timing_object = tests/gpu/timing.o
stopwatch_object = tests/gpu/stopwatch.o
$(timing_object): tests/gpu/leaky.fatbin
$(stopwatch_object): tests/gpu/stopwatch.fatbin
CLEANFILES += tests/gpu/leaky.fatbin tests/gpu/stopwatch.fatbin
evidence_fatbins = gpu/bigint.fatbin
endif

.PHONY: timing
timing: tests/gpu/timing tests/gpu/public_fields $(evidence_fatbins)
	$(AM_TESTS_ENVIRONMENT) bash $(srcdir)/tests/gpu/machine_code.sh
	tests/gpu/timing

test_programs += tests/gpu/portable
tests_gpu_portable_LDADD = libgpusamples.la $(LDADD)
tests_gpu_portable_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=opencl_build_kernel
