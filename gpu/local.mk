noinst_LTLIBRARIES += libgpu.la
libgpu_la_CPPFLAGS = $(AM_CPPFLAGS) -DFATBINS='$(foreach name,$(fatbin_names),FATBIN($(name)))'
libgpu_la_SOURCES = \
	gpu/algorithm.h \
	gpu/completion.c \
	gpu/completion.h \
	gpu/device.c \
	gpu/device.h \
	gpu/driver.c \
	gpu/driver.h \
	gpu/family.h \
	gpu/flight.c \
	gpu/flight.h \
	gpu/gpu.h \
	gpu/key_slots.c \
	gpu/cuda/abi.h \
	gpu/cuda/driver.c \
	gpu/cuda/driver.h \
	gpu/cuda/families.c \
	gpu/cuda/images.c \
	gpu/cuda/images.h \
	gpu/opencl/abi.h \
	gpu/opencl/driver.c \
	gpu/opencl/driver.h \
	gpu/opencl/find.c \
	gpu/opencl/find.h \
	gpu/opencl/host_signals.c \
	gpu/opencl/host_signals.h \
	gpu/opencl/vendors.c \
	gpu/opencl/vendors.h \
	gpu/rsa/basis.c \
	gpu/rsa/basis.h \
	gpu/rsa/key_image.c \
	gpu/rsa/key_image.h \
	gpu/rsa/layout.h \
	gpu/rsa/portable.c \
	gpu/rsa/portable.h \
	gpu/rsa/private.c \
	gpu/rsa/public.c \
	gpu/rsa/public.h \
	gpu/rsa/public_layout.h \
	gpu/rsa/recoder.c \
	gpu/rsa/recoder.h \
	gpu/rsa/residue.h \
	gpu/rsa/schedule.c \
	gpu/rsa/schedule.h \
	gpu/rsa/sdpf.c \
	gpu/rsa/sdpf.h \
	gpu/rsa/self_test.c \
	gpu/rsa/tables.c \
	gpu/rsa/tables.h \
	gpu/rsa/wide_layout.h

kernel_headers = \
	gpu/kernels/instructions.cuh \
	gpu/kernels/rns/answer.cuh \
	gpu/kernels/rns/blind.cuh \
	gpu/kernels/rns/convert.cuh \
	gpu/kernels/rns/finish.cuh \
	gpu/kernels/rns/latency_tile.cuh \
	gpu/kernels/rns/narrow_tile.cuh \
	gpu/kernels/rns/wide_convert.cuh \
	gpu/kernels/rns/wide_tile.cuh \
	gpu/kernels/sdpf/number.cuh \
	gpu/kernels/sdpf/orup.cuh \
	gpu/kernels/sdpf/sdpf.cuh \
	gpu/kernels/sdpf/steps.cuh \
	gpu/kernels/types.cuh

# Each NAME.cu becomes gpu/NAME.fatbin, and has a row in gpu/cuda/families.c.
cuda_sources = \
	gpu/kernels/rns/latency.cu \
	gpu/kernels/rns/narrow.cu \
	gpu/kernels/rns/wide.cu \
	gpu/kernels/sdpf/public.cu \
	gpu/kernels/sdpf/sdpf16.cu \
	gpu/kernels/sdpf/sdpf4.cu \
	gpu/kernels/sdpf/sdpf8.cu
cuda_families = $(basename $(notdir $(cuda_sources)))
EXTRA_DIST += $(kernel_headers) $(cuda_sources)

# The OpenCL driver compiles these at run time.
portable_sources = gpu/kernels/opencl/portable.cl gpu/kernels/opencl/number.cl
portable_object = gpu/rsa/libgpu_la-portable.lo
$(portable_object): $(portable_sources) include/gpuhsm/bigint/ladder.cuh
EXTRA_DIST += $(portable_sources)

if HAVE_CUDA
# Machine code for each GPU, and the oldest one's PTX for GPUs to come. wgmma exists on sm_90a alone.
targets_for = $(foreach arch,$1,-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(firstword $1),code=compute_$(firstword $1)
cuda_targets = $(call targets_for,$(CUDA_ARCHS))
# sm_80's code runs on all of 8.x. The largest kernels make do with it, to shorten the build.
major_archs = $(filter-out $(if $(filter 80,$(CUDA_ARCHS)),86 89),$(CUDA_ARCHS))
sdpf4_targets = $(call targets_for,$(major_archs))
sdpf8_targets = $(sdpf4_targets)
sdpf16_targets = $(sdpf4_targets)
public_targets = $(sdpf4_targets)
wide_targets = -gencode arch=compute_90a,code=sm_90a
fatbin_names = $(filter-out $(if $(CUDA_HAS_90A),,wide),$(cuda_families))
fatbins = $(fatbin_names:%=gpu/%.fatbin)

# nvcc lists what each fatbin includes in NAME.fatbin.d. A fatbin whose list is missing is made again.
all_fatbins = $(fatbins)
fatbin_dependencies = $(all_fatbins:=.d)
$(fatbin_dependencies):
-include $(wildcard gpu/*.fatbin.d tests/gpu/*.fatbin.d tests/gpu/*/*.fatbin.d)
CLEANFILES += $(all_fatbins) $(fatbin_dependencies)

# A register that spills may put a secret in device memory, where nothing wipes it.
nvcc_fatbin = $(MKDIR_P) $(@D) && $(NVCC) -std=c++17 -O3 -I$(top_srcdir) -I$(top_srcdir)/include --fatbin \
	-MMD -MP -MF $@.d -MT $@ -Xptxas --warn-on-spills \
	$(if $(filter -Werror,$(WARN_CFLAGS)),--Werror all-warnings) $(NVCCFLAGS) -o $@

# For a recipe whose stem is a family's name.
kernel_source = $(wildcard $(srcdir)/gpu/kernels/*/$*.cu)
kernel_targets = $(or $($*_targets),$(cuda_targets))

gpu/%.fatbin: gpu/%.fatbin.d
	$(AM_V_GEN)$(nvcc_fatbin) $(kernel_targets) $(kernel_source)
# Named through a variable, or Automake would take this for the whole rule.
images_object = gpu/cuda/libgpu_la-images.lo
$(images_object): $(fatbins)
endif
