/* The registry is that of cl_khr_icd, with the variables of the ocl-icd and Khronos loaders. */
#include "gpu/opencl/vendors.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_library(struct opencl_vendors *vendors, const char *name, size_t length)
{
    static const char *const cpu_drivers[] = { "libpocl", "libintelocl", "liboclgrind" };
    char library[OPENCL_LIBRARY_NAME_SIZE];
    if (!length || length >= sizeof library)
        return;
    snprintf(library, sizeof library, "%.*s", (int)length, name);
    for (size_t i = 0; i < sizeof cpu_drivers / sizeof *cpu_drivers; i++)
        if (strstr(basename(library), cpu_drivers[i])) {
            vendors->has_cpu_driver = true;
            return;
        }
    if (vendors->count < OPENCL_MOST_VENDORS)
        memcpy(vendors->libraries[vendors->count++], library, length + 1);
}

static bool add_file(struct opencl_vendors *vendors, const char *folder, const char *name)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s%s%s", folder, *folder ? "/" : "", name);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    if (fgets(text, sizeof text, file))
        add_library(vendors, text, strcspn(text, "\r\n"));
    fclose(file);
    return true;
}

static bool is_icd(const char *name)
{
    const char *suffix = strrchr(name, '.');
    return suffix && strcmp(suffix, ".icd") == 0;
}

/* The first driver's file whose name sorts after `last`. common/memory.h says why this is not scandir. */
static bool find_next(DIR *entries, const char *last, char next[NAME_MAX + 1])
{
    next[0] = '\0';
    rewinddir(entries);
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (is_icd(entry->d_name) && strcmp(entry->d_name, last) > 0 &&
            (!next[0] || strcmp(entry->d_name, next) < 0))
            snprintf(next, NAME_MAX + 1, "%s", entry->d_name);
    return next[0];
}

static bool add_folder(struct opencl_vendors *vendors, const char *folder)
{
    char last[NAME_MAX + 1] = "", next[NAME_MAX + 1];
    DIR *entries = opendir(folder);
    if (!entries)
        return false;
    for (; find_next(entries, last, next); memcpy(last, next, sizeof last))
        add_file(vendors, folder, next);
    closedir(entries);
    return true;
}

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : otherwise;
}

void opencl_vendors_read(struct opencl_vendors *vendors)
{
    const char *folder = variable("OPENCL_VENDOR_PATH", "/etc/OpenCL/vendors");
    const char *named = variable("OCL_ICD_VENDORS", NULL);
    vendors->has_cpu_driver = false;
    vendors->count = 0;
    for (const char *name = variable("OCL_ICD_FILENAMES", ""); *name; name += strspn(name, ":")) {
        const size_t length = strcspn(name, ":");
        add_library(vendors, name, length);
        name += length;
    }
    if (add_folder(vendors, named ? named : folder) || !named)
        return;
    if (!is_icd(named))
        add_library(vendors, named, strlen(named));
    else if (strchr(named, '/') || !add_file(vendors, folder, named))
        add_file(vendors, "", named);
}
