noinst_LTLIBRARIES += libgpu.la
libgpu_la_CPPFLAGS = $(AM_CPPFLAGS) -DFATBINS='$(foreach name,$(fatbin_names),FATBIN($(name)))'
libgpu_la_SOURCES = \
	gpu/basis.c \
	gpu/basis.h \
	gpu/cuda.c \
	gpu/cuda.h \
	gpu/cuda_abi.h \
	gpu/cuda_families.c \
	gpu/device.c \
	gpu/device.h \
	gpu/driver.c \
	gpu/driver.h \
	gpu/family.h \
	gpu/flight.c \
	gpu/gpu.h \
	gpu/host_signals.c \
	gpu/host_signals.h \
	gpu/images.c \
	gpu/images.h \
	gpu/key.c \
	gpu/key_image.c \
	gpu/key_image.h \
	gpu/landing.c \
	gpu/landing.h \
	gpu/layout.h \
	gpu/opencl.c \
	gpu/opencl.h \
	gpu/opencl_abi.h \
	gpu/opencl_find.c \
	gpu/opencl_find.h \
	gpu/opencl_vendors.c \
	gpu/opencl_vendors.h \
	gpu/portable.c \
	gpu/portable.h \
	gpu/public.c \
	gpu/public.h \
	gpu/public_family.h \
	gpu/public_layout.h \
	gpu/residue.h \
	gpu/sdpf.c \
	gpu/sdpf.h \
	gpu/self_test.c \
	gpu/tables.c \
	gpu/tables.h

kernel_headers = \
	gpu/kernels/bigint.cuh \
	gpu/kernels/bigint_divide.cuh \
	gpu/kernels/bigint_limbs.cuh \
	gpu/kernels/bigint_montgomery.cuh \
	gpu/kernels/bigint_multiply.cuh \
	gpu/kernels/blind.cuh \
	gpu/kernels/convert.cuh \
	gpu/kernels/finish.cuh \
	gpu/kernels/instructions.cuh \
	gpu/kernels/ladder.cuh \
	gpu/kernels/narrow_tile.cuh \
	gpu/kernels/sdpf.cuh \
	gpu/kernels/sdpf_number.cuh \
	gpu/kernels/sdpf_orup.cuh \
	gpu/kernels/sdpf_steps.cuh \
	gpu/kernels/types.cuh \
	gpu/kernels/wide_tile.cuh \
	gpu/layout.h \
	gpu/residue.h

# Each has gpu/kernels/NAME.cu, and a row in gpu/cuda_families.c.
cuda_families = narrow
cuda_families += wide
cuda_families += sdpf4 sdpf8 sdpf16
cuda_families += public
EXTRA_DIST += $(kernel_headers) $(cuda_families:%=gpu/kernels/%.cu)

# The large-integer batches. The module does not call them, so it carries neither them nor their fatbin, and
# they are built for the tests or by name.
EXTRA_LTLIBRARIES = libgpubigint.la
libgpubigint_la_SOURCES = gpu/bigint.c gpu/bigint.h gpu/bigint_cuda.c gpu/bigint_driver.h gpu/bigint_layout.h
EXTRA_DIST += gpu/kernels/bigint.cu
CLEANFILES += libgpubigint.la

# The OpenCL driver compiles these at run time.
portable_sources = gpu/kernels/portable.cl gpu/kernels/portable_number.cl
portable_object = gpu/libgpu_la-portable.lo
$(portable_object): $(portable_sources) gpu/kernels/ladder.cuh
EXTRA_DIST += $(portable_sources)

if HAVE_CUDA
# Machine code for each GPU, and the oldest one's PTX for GPUs to come. wgmma exists on sm_90a alone.
cuda_targets = $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(firstword $(CUDA_ARCHS)),code=compute_$(firstword $(CUDA_ARCHS))
wide_targets = -gencode arch=compute_90a,code=sm_90a
fatbin_names = $(filter-out $(if $(filter 90,$(CUDA_ARCHS)),,wide),$(cuda_families))
fatbins = $(fatbin_names:%=gpu/%.fatbin)
CLEANFILES += $(fatbins)

# A register that spills may put a secret in device memory, where nothing wipes it.
nvcc_fatbin = $(MKDIR_P) $(@D) && $(NVCC) -std=c++17 -O3 -I$(top_srcdir) --fatbin -Xptxas --warn-on-spills \
	$(if $(filter -Werror,$(WARN_CFLAGS)),--Werror all-warnings) $(NVCCFLAGS) -o $@ $<

gpu/%.fatbin: gpu/kernels/%.cu $(kernel_headers)
	$(AM_V_GEN)$(nvcc_fatbin) $(or $($*_targets),$(cuda_targets))
gpu/public.fatbin: gpu/public_layout.h
# Named through a variable, or Automake would take this for the whole rule.
images_object = gpu/libgpu_la-images.lo
$(images_object): $(fatbins)

# These kernels are many, and use nothing new, so they are translated once, and sm_80's code serves all of 8.x.
bigint_targets = -arch=compute_$(firstword $(CUDA_ARCHS)) -code=compute_$(firstword $(CUDA_ARCHS)) \
	$(addprefix -code=sm_,$(filter-out $(if $(filter 80,$(CUDA_ARCHS)),86 89),$(CUDA_ARCHS)))
bigint_object = gpu/bigint_cuda.lo
$(bigint_object): gpu/bigint.fatbin
gpu/bigint.fatbin: gpu/bigint_layout.h
CLEANFILES += gpu/bigint.fatbin
endif
