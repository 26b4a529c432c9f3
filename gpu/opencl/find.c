#include "gpu/opencl/find.h"

#include "gpu/opencl/vendors.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOADER_NAME "libOpenCL.so.1"

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

static const struct {
    const char *name;
    size_t place, offset;
} functions[] = {
#define ROW(place, result, name, parameters) { #name, place, offsetof(struct opencl_api, name) },
    OPENCL_ABI_FUNCTIONS(ROW)
#undef ROW
};

struct search {
    struct opencl_device *device;
    char *name;
    uint32_t index, usable; /* the one wanted, and how many have been seen */
    const char *why_none;
    char load_error[GPU_TEXT_SIZE];
    struct opencl_vendors vendors;
};

/* Intel's GPUs report their execution units, of which 16 make up what others call a compute unit. */
enum { VENDOR_INTEL = 0x8086, INTEL_UNITS_PER_CORE = 16 };

static bool is_usable(struct search *search, void *id, bool is_gpu)
{
    const struct opencl_api *api = &search->device->api;
    char name[GPU_TEXT_SIZE] = "", version[GPU_TEXT_SIZE] = "";
    uint32_t little_endian = 0, vendor = 0, *units = &search->device->compute_units;
    if (api->clGetDeviceInfo(id, OPENCL_ABI_DEVICE_NAME, sizeof name - 1, name, NULL) ||
        api->clGetDeviceInfo(id, OPENCL_ABI_DEVICE_VERSION, sizeof version - 1, version, NULL) ||
        api->clGetDeviceInfo(id, OPENCL_ABI_DEVICE_ENDIAN_LITTLE, 4, &little_endian, NULL) ||
        api->clGetDeviceInfo(id, OPENCL_ABI_DEVICE_VENDOR_ID, 4, &vendor, NULL) ||
        api->clGetDeviceInfo(id, OPENCL_ABI_DEVICE_MAX_COMPUTE_UNITS, 4, units, NULL) || !*units)
        return false;
    if (is_gpu && vendor == VENDOR_INTEL)
        *units = (*units - 1) / INTEL_UNITS_PER_CORE + 1;
    /* The version begins "OpenCL M.N". */
    snprintf(search->name, GPU_TEXT_SIZE, "%.200s (%.10s)", name, version);
    search->why_none = "the kernel needs OpenCL 1.2 or later, on a little-endian device";
    if (strcmp(version, "OpenCL 1.2") < 0 || !little_endian)
        return false;
    search->why_none = "the drivers list too few";
    return true;
}

/* A platform that answers with an error, as one with no such device does, is passed over. */
static bool search_platform(struct search *search, void *platform, uint64_t type)
{
    void *ids[MOST_DEVICES];
    uint32_t count = 0;
    if (search->device->api.clGetDeviceIDs(platform, type, MOST_DEVICES, ids, &count))
        return false;
    for (uint32_t i = 0; i < count && i < MOST_DEVICES; i++)
        if (is_usable(search, ids[i], type == OPENCL_ABI_DEVICE_TYPE_GPU) &&
            search->usable++ == search->index) {
            search->device->platform = platform;
            search->device->id = ids[i];
            search->device->is_gpu = type == OPENCL_ABI_DEVICE_TYPE_GPU;
            return true;
        }
    return false;
}

static uint32_t list_platforms(const struct opencl_api *api, void *platforms[MOST_PLATFORMS])
{
    uint32_t count = 0;
    if (api->clGetPlatformIDs(MOST_PLATFORMS, platforms, &count))
        return 0;
    return count < MOST_PLATFORMS ? count : MOST_PLATFORMS;
}

/* No library is ever closed: nothing promises that it is safe to. */
static bool search_loader(struct driver *driver, struct search *search, bool allow_cpu)
{
    struct opencl_api *api = &search->device->api;
    void *library = dlopen(LOADER_NAME, RTLD_NOW | RTLD_LOCAL), *platforms[MOST_PLATFORMS];
    if (!library)
        return driver_give_up(driver, "the OpenCL driver is missing", dlerror());
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *symbol = dlsym(library, functions[i].name);
        if (!symbol)
            return driver_give_up(driver, "the OpenCL driver is too old", dlerror());
        memcpy((char *)api + functions[i].offset, &symbol, sizeof symbol);
    }
    driver_claim_process();
    const uint32_t count = list_platforms(api, platforms);
    if (!count)
        return driver_give_up(driver, "the OpenCL driver is missing", LOADER_NAME " finds no platform");
    for (uint32_t i = 0; i < count; i++)
        if (search_platform(search, platforms[i], OPENCL_ABI_DEVICE_TYPE_GPU))
            return true;
    const bool any_kind = allow_cpu && !search->usable;
    for (uint32_t i = 0; any_kind && i < count; i++)
        if (search_platform(search, platforms[i],
                            OPENCL_ABI_DEVICE_TYPE_CPU | OPENCL_ABI_DEVICE_TYPE_ACCELERATOR))
            return true;
    return false;
}

/* Does for one driver what the loader would, by cl_khr_icd. */
static bool search_vendor(struct search *search, const char *library_name)
{
    struct opencl_api *api = &search->device->api;
    void *library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL), *platforms[MOST_PLATFORMS];
    if (!library) {
        snprintf(search->load_error, sizeof search->load_error, "%s", dlerror());
        return false;
    }
    void *symbol = dlsym(library, "clGetExtensionFunctionAddress");
    void *(*look_up)(const char *name);
    memcpy(&look_up, &symbol, sizeof symbol);
    if (!symbol || !(symbol = look_up("clIcdGetPlatformIDsKHR")))
        return false;
    memcpy(&api->clGetPlatformIDs, &symbol, sizeof symbol);
    driver_claim_process();
    for (uint32_t i = 0, count = list_platforms(api, platforms); i < count; i++) {
        void *const *table = *(void *const *const *)platforms[i];
        for (size_t j = 0; j < sizeof functions / sizeof *functions; j++)
            memcpy((char *)api + functions[j].offset, &table[functions[j].place], sizeof *table);
        if (search_platform(search, platforms[i], OPENCL_ABI_DEVICE_TYPE_GPU))
            return true;
    }
    return false;
}

/*
 * Merely listing platforms makes the loader start every driver, and a CPU driver then loads a compiler and
 * starts a thread for each core. So where one is registered but not wanted, the search goes round the loader.
 */
static bool search_drivers(struct driver *driver, struct search *search, bool allow_cpu)
{
    opencl_vendors_read(&search->vendors);
    if (allow_cpu || !search->vendors.has_cpu_driver)
        return search_loader(driver, search, allow_cpu);
    for (size_t i = 0; i < search->vendors.count; i++)
        if (search_vendor(search, search->vendors.libraries[i]))
            return true;
    if (*search->load_error && !*search->name)
        driver_give_up(driver, "the OpenCL driver is missing", search->load_error);
    return false;
}

bool opencl_find(struct driver *driver, const struct gpu_choice *choice, struct opencl_device *device,
                 char name[GPU_TEXT_SIZE])
{
    struct search search = { device, name, choice->index, .why_none = "the drivers list none" };
    if (search_drivers(driver, &search, choice->allow_cpu))
        return true;
    if (choice->index)
        name[0] = '\0';
    return driver_give_up(driver, choice->allow_cpu ? "no usable OpenCL device" : "no usable OpenCL GPU",
                          search.why_none);
}
