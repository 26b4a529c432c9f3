# Tests of the GPU engine and the queue. Those that need a real GPU skip without one.

check_LTLIBRARIES += libgpusamples.la
libgpusamples_la_SOURCES = tests/gpu/samples.c tests/gpu/samples.h tests/gpu/workload.c tests/gpu/workload.h

check_LTLIBRARIES += librealgpu.la
librealgpu_la_SOURCES = tests/gpu/host_cuda.c tests/gpu/host_cuda.h tests/gpu/real.c tests/gpu/real.h
real_gpu_libs = librealgpu.la libgpusamples.la $(LDADD)

test_programs += tests/gpu/bounds tests/gpu/device tests/gpu/guest tests/gpu/wiping
tests_gpu_device_LDADD = $(real_gpu_libs)
tests_gpu_guest_LDADD = $(real_gpu_libs)
tests_gpu_wiping_LDADD = $(real_gpu_libs)
tests_gpu_wiping_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=driver_alloc,--wrap=driver_alloc_pinned

check_PROGRAMS += tests/gpu/soak
tests_gpu_soak_LDADD = $(real_gpu_libs)

test_scripts += tests/gpu/abi.sh
EXTRA_DIST += tests/gpu/abi.cu tests/gpu/flipping.cu

# Made only on request, since it compiles every kernel once more.
EXTRA_PROGRAMS = tests/gpu/flipped
tests_gpu_flipped_SOURCES = tests/gpu/flipped.c tests/gpu/flipping.h
tests_gpu_flipped_LDADD = $(real_gpu_libs)
tests_gpu_flipped_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=gpu_image
if HAVE_CUDA
flipping_fatbins = $(foreach name,narrow wide sdpf4 sdpf8 sdpf16,tests/gpu/flipping-$(name).fatbin)
tests/gpu/flipping-%.fatbin: tests/gpu/flipping.cu gpu/kernels/%.cu $(kernel_headers)
	$(AM_V_GEN)$(subst -Xptxas --warn-on-spills,,$(nvcc_fatbin)) -DKERNELS='"gpu/kernels/$*.cu"' \
		$(or $($*_targets),$(cuda_targets))
flipped_object = tests/gpu/flipped.o
$(flipped_object): $(flipping_fatbins)
CLEANFILES += $(flipping_fatbins) tests/gpu/flipped
endif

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
	tests/gpu/leaky.c tests/gpu/leaky.h tests/gpu/stopwatch.c tests/gpu/stopwatch.h tests/gpu/stopwatch_layout.h
tests_gpu_timing_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=opencl_build_kernel
if HAVE_CUDA
leaky_fatbin = tests/gpu/leaky.fatbin
endif
leaky_object = tests/gpu/leaky.o
$(leaky_object): tests/gpu/leaky.cl $(leaky_fatbin)
tests_gpu_timing_LDADD = $(tests_gpu_timing_method_LDADD)

test_scripts += tests/gpu/machine_code.sh
check_PROGRAMS += tests/gpu/public_fields
EXTRA_DIST += tests/gpu/leaky.cl tests/gpu/leaky.cu tests/gpu/stopwatch.cu tests/gpu/sass/check.py \
	tests/gpu/sass/listing.py tests/gpu/sass/pointers.py tests/gpu/sass/taint.py tests/gpu/sass/test_taint.py

if HAVE_CUDA
# Machine code for the oldest GPU, and PTX for the others. These may spill registers.
tests/gpu/%.fatbin: tests/gpu/%.cu $(kernel_headers)
	$(AM_V_GEN)$(subst -Xptxas --warn-on-spills,,$(nvcc_fatbin)) -arch=sm_$(firstword $(CUDA_ARCHS))
tests/gpu/leaky.fatbin: gpu/kernels/narrow.cu
tests/gpu/stopwatch.fatbin: tests/gpu/stopwatch_layout.h
stopwatch_object = tests/gpu/stopwatch.o
$(stopwatch_object): tests/gpu/stopwatch.fatbin
CLEANFILES += tests/gpu/leaky.fatbin tests/gpu/stopwatch.fatbin
evidence_fatbins = gpu/bigint.fatbin
endif

.PHONY: timing
timing: tests/gpu/timing tests/gpu/public_fields $(evidence_fatbins)
	$(AM_TESTS_ENVIRONMENT) bash $(srcdir)/tests/gpu/machine_code.sh
	TEST_TIMEOUT=$${TEST_TIMEOUT:-0} tests/gpu/timing

test_programs += tests/gpu/portable
tests_gpu_portable_LDADD = libgpusamples.la $(LDADD)
tests_gpu_portable_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=opencl_build_kernel
