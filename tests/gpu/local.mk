# Tests of the GPU engine and the queue. Those that need a real GPU skip without one.

check_LTLIBRARIES += libgpusamples.la
libgpusamples_la_SOURCES = tests/gpu/samples.c tests/gpu/samples.h tests/gpu/workload.c tests/gpu/workload.h

check_LTLIBRARIES += librealgpu.la
librealgpu_la_SOURCES = tests/gpu/device/host_cuda.c tests/gpu/device/host_cuda.h tests/gpu/device/real.c tests/gpu/device/real.h
real_gpu_libs = librealgpu.la libgpusamples.la $(LDADD)

test_programs += tests/gpu/bounds tests/gpu/schedule tests/gpu/device/results tests/gpu/device/guest tests/gpu/device/wiping
tests_gpu_schedule_LDADD = libgpusamples.la $(LDADD)
tests_gpu_device_results_LDADD = $(real_gpu_libs)
tests_gpu_device_guest_LDADD = $(real_gpu_libs)
tests_gpu_device_wiping_LDADD = $(real_gpu_libs)
tests_gpu_device_wiping_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=driver_alloc,--wrap=driver_alloc_pinned

check_PROGRAMS += tests/bench/soak
tests_bench_soak_LDADD = $(real_gpu_libs)

test_scripts += tests/gpu/abi.sh
EXTRA_DIST += tests/gpu/abi.cu tests/gpu/device/flipping.cu

# Made only on request, since it compiles every kernel once more.
EXTRA_PROGRAMS = tests/gpu/device/flipped
tests_gpu_device_flipped_SOURCES = tests/gpu/device/flipped.c tests/gpu/device/flipping.h
tests_gpu_device_flipped_LDADD = $(real_gpu_libs)
tests_gpu_device_flipped_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=gpu_image,--wrap=cuda_kernel_spills
if HAVE_CUDA
flipping_fatbins = $(foreach name,latency narrow wide sdpf4 sdpf8 sdpf16,tests/gpu/flipping-$(name).fatbin)
tests/gpu/flipping-%.fatbin: tests/gpu/device/flipping.cu tests/gpu/flipping-%.fatbin.d
	$(AM_V_GEN)$(subst -Xptxas --warn-on-spills,,$(nvcc_fatbin)) -DKERNELS='"$(abspath $(kernel_source))"' \
		$(kernel_targets) $<
flipped_object = tests/gpu/device/flipped.o
$(flipped_object): $(flipping_fatbins)
all_fatbins += $(flipping_fatbins)
CLEANFILES += tests/gpu/device/flipped
endif

check_PROGRAMS += tests/bench/kernels
tests_bench_kernels_LDADD = libgpusamples.la $(LDADD)

if HAVE_CXX
test_programs += tests/gpu/emulated/public
tests_gpu_emulated_public_SOURCES = tests/gpu/emulated/public.cc tests/gpu/emulated/emulator.cc tests/gpu/emulated/emulator.h
tests_gpu_emulated_public_CXXFLAGS = $(tests_gpu_emulated_kernels_CXXFLAGS)

test_programs += tests/gpu/emulated/kernels
tests_gpu_emulated_kernels_SOURCES = tests/gpu/emulated/kernels.cc tests/gpu/emulated/emulator.cc tests/gpu/emulated/emulator.h
tests_gpu_emulated_kernels_CXXFLAGS = $(AM_CXXFLAGS) -Wno-unknown-pragmas -fno-strict-aliasing
tests_gpu_emulated_kernels_LDADD = libgpusamples.la $(LDADD)

test_programs += tests/gpu/emulated/sdpf_number
tests_gpu_emulated_sdpf_number_SOURCES = tests/gpu/emulated/sdpf_number.cc tests/gpu/emulated/emulator.cc tests/gpu/emulated/emulator.h
tests_gpu_emulated_sdpf_number_CXXFLAGS = $(tests_gpu_emulated_kernels_CXXFLAGS)
endif

test_scripts += tests/gpu/bigint/installed.sh

if HAVE_GMP
bigint_operands = tests/gpu/bigint/operands.c tests/gpu/bigint/operands.h

test_programs += tests/gpu/bigint/bigint
tests_gpu_bigint_bigint_SOURCES = tests/gpu/bigint/bigint.c $(bigint_operands)
tests_gpu_bigint_bigint_LDADD = libgpuhsm-bigint.la $(LDADD) -lgmp

check_PROGRAMS += tests/bench/bigint
tests_bench_bigint_SOURCES = tests/bench/bigint.c $(bigint_operands)
tests_bench_bigint_LDADD = $(tests_gpu_bigint_bigint_LDADD)

if HAVE_CXX
test_programs += tests/gpu/bigint/emulated
tests_gpu_bigint_emulated_SOURCES = $(tests_gpu_bigint_bigint_SOURCES) gpu/bigint/bigint.c tests/gpu/bigint/emulated_driver.c \
	tests/gpu/bigint/emulator.cc tests/gpu/bigint/emulator.h tests/gpu/emulated/emulator.cc
tests_gpu_bigint_emulated_CPPFLAGS = $(AM_CPPFLAGS) -DEMULATED
tests_gpu_bigint_emulated_CXXFLAGS = $(tests_gpu_emulated_kernels_CXXFLAGS)
tests_gpu_bigint_emulated_LDADD = $(LDADD) -lgmp
endif
endif

# The evidence of constant time: measurements, and a check of the machine code.
timing_method = tests/gpu/timing/keys.c tests/gpu/timing/keys.h tests/gpu/timing/verdict.c \
	tests/gpu/timing/verdict.h tests/support/statistics.c tests/support/statistics.h

test_programs += tests/gpu/timing/method
tests_gpu_timing_method_SOURCES = tests/gpu/timing/method.c $(timing_method)
tests_gpu_timing_method_LDADD = libgpusamples.la $(LDADD) -lm

check_PROGRAMS += tests/gpu/timing/measure
tests_gpu_timing_measure_SOURCES = tests/gpu/timing/measure.c tests/gpu/timing/sampler.c tests/gpu/timing/sampler.h $(timing_method) \
	tests/gpu/timing/leaky.c tests/gpu/timing/leaky.h tests/gpu/timing/stopwatch.c tests/gpu/timing/stopwatch.h tests/gpu/timing/stopwatch_layout.h
tests_gpu_timing_measure_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=opencl_build_kernel
if HAVE_CUDA
leaky_fatbin = tests/gpu/timing/leaky.fatbin
endif
leaky_object = tests/gpu/timing/leaky.o
$(leaky_object): tests/gpu/timing/leaky.cl $(leaky_fatbin)
tests_gpu_timing_measure_LDADD = $(tests_gpu_timing_method_LDADD)

test_scripts += tests/gpu/timing/recoding.sh
check_PROGRAMS += tests/gpu/timing/recoding

test_scripts += tests/gpu/timing/machine_code.sh
check_PROGRAMS += tests/gpu/timing/public_fields
EXTRA_DIST += tests/gpu/timing/leaky.cl tests/gpu/timing/leaky.cu tests/gpu/timing/stopwatch.cu tests/gpu/timing/sass/check.py \
	tests/gpu/timing/sass/listing.py tests/gpu/timing/sass/pointers.py tests/gpu/timing/sass/taint.py tests/gpu/timing/sass/test_taint.py

if HAVE_CUDA
# Machine code for the oldest GPU, and PTX for the others. These may spill registers.
tests/gpu/%.fatbin: tests/gpu/%.cu tests/gpu/%.fatbin.d
	$(AM_V_GEN)$(subst -Xptxas --warn-on-spills,,$(nvcc_fatbin)) -arch=sm_$(firstword $(CUDA_ARCHS)) $<
stopwatch_object = tests/gpu/timing/stopwatch.o
$(stopwatch_object): tests/gpu/timing/stopwatch.fatbin
all_fatbins += tests/gpu/timing/leaky.fatbin tests/gpu/timing/stopwatch.fatbin
evidence_fatbins = gpu/bigint.fatbin
endif

.PHONY: timing
timing: tests/gpu/timing/measure tests/gpu/timing/public_fields $(evidence_fatbins)
	$(AM_TESTS_ENVIRONMENT) bash $(srcdir)/tests/gpu/timing/machine_code.sh
	TEST_TIMEOUT=$${TEST_TIMEOUT:-0} tests/gpu/timing/measure

# Everything that needs a GPU, with one log. PARTS names some parts. The pack is for a host that cannot build.
evidence = $(srcdir)/tests/gpu/evidence/run.py --build .
evidence_programs = gpuhsm gpuhsmd tests/bench/bigint tests/bench/daemon tests/bench/kernels tests/gpu/bigint/bigint \
	$(addprefix tests/gpu/device/,flipped guest results wiping) tests/gpu/timing/measure tests/gpu/timing/public_fields
test_scripts += tests/gpu/evidence/verdicts.sh
EXTRA_DIST += tests/gpu/evidence/run.py tests/gpu/evidence/runner.py tests/gpu/evidence/speed.py
CLEANFILES += gpu-evidence.log gpu-evidence.tar.gz

.PHONY: gpu-evidence gpu-evidence-pack
gpu-evidence: $(evidence_programs) python-site
	NVCC='$(NVCC)' $(evidence) $(PARTS)
gpu-evidence-pack: $(evidence_programs) python-site
	$(evidence) --pack gpu-evidence.tar.gz $(evidence_programs)

test_programs += tests/gpu/portable
tests_gpu_portable_LDADD = libgpusamples.la $(LDADD)
tests_gpu_portable_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=opencl_build_kernel
