noinst_LTLIBRARIES += libgpu.la
libgpu_la_CPPFLAGS = $(AM_CPPFLAGS)
libgpu_la_SOURCES = \
	gpu/basis.c \
	gpu/basis.h \
	gpu/cuda.c \
	gpu/cuda.h \
	gpu/cuda_abi.h \
	gpu/device.c \
	gpu/device.h \
	gpu/flight.c \
	gpu/gpu.h \
	gpu/images.c \
	gpu/images.h \
	gpu/key.c \
	gpu/key_image.c \
	gpu/key_image.h \
	gpu/layout.h \
	gpu/residue.h \
	gpu/self_test.c \
	gpu/tables.c \
	gpu/tables.h

kernel_headers = \
	gpu/kernels/bigint.cuh \
	gpu/kernels/blind.cuh \
	gpu/kernels/convert.cuh \
	gpu/kernels/finish.cuh \
	gpu/kernels/instructions.cuh \
	gpu/kernels/ladder.cuh \
	gpu/kernels/narrow_tile.cuh \
	gpu/kernels/types.cuh \
	gpu/kernels/wide_tile.cuh \
	gpu/layout.h \
	gpu/residue.h
EXTRA_DIST += $(kernel_headers) gpu/kernels/narrow.cu gpu/kernels/wide.cu

if HAVE_CUDA
# Machine code for each GPU, and the oldest one's PTX for GPUs to come. wgmma exists on sm_90a alone.
narrow_targets = $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(firstword $(CUDA_ARCHS)),code=compute_$(firstword $(CUDA_ARCHS))
wide_targets = -gencode arch=compute_90a,code=sm_90a
fatbins = gpu/narrow.fatbin $(if $(filter 90,$(CUDA_ARCHS)),gpu/wide.fatbin)
libgpu_la_CPPFLAGS += -DNARROW_FATBIN='"gpu/narrow.fatbin"' \
	$(if $(filter 90,$(CUDA_ARCHS)),-DWIDE_FATBIN='"gpu/wide.fatbin"')
CLEANFILES += $(fatbins)

nvcc_fatbin = $(MKDIR_P) $(@D) && $(NVCC) -std=c++17 -O3 -I$(top_srcdir) --fatbin \
	$(if $(filter -Werror,$(WARN_CFLAGS)),--Werror all-warnings) $(NVCCFLAGS) -o $@ $<

gpu/narrow.fatbin: gpu/kernels/narrow.cu $(kernel_headers)
	$(AM_V_GEN)$(nvcc_fatbin) $(narrow_targets)
gpu/wide.fatbin: gpu/kernels/wide.cu $(kernel_headers)
	$(AM_V_GEN)$(nvcc_fatbin) $(wide_targets)
# Named through a variable, or Automake would take this for the whole rule.
images_object = gpu/libgpu_la-images.lo
$(images_object): $(fatbins)
endif
