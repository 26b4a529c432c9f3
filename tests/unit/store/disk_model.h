/*
 * Stands in for the C library's calls that change a disk, under SQLite and the store alike. It reports each
 * as a step, and tracks what of one directory has been synced. Nothing is really synced.
 */
#ifndef TESTS_UNIT_STORE_DISK_MODEL_H
#define TESTS_UNIT_STORE_DISK_MODEL_H

/* Runs before each step, and returns the errno with which that is to fail, or 0. */
typedef int disk_hook(const char *call);

/* What the directory holds now counts as synced. */
void disk_watch(const char *directory, disk_hook *hook);
void disk_stop(void);

/*
 * What a power cut keeps of the writes that were not synced. In the last, each name, each file's size and
 * each sector is the old or the new one by chance.
 */
enum disk_luck { DISK_KEEPS_NOTHING, DISK_KEEPS_DATA, DISK_KEEPS_NAMES, DISK_KEEPS_SOME };

/* Fills an empty directory with what would be found after a power cut now. A hook may call it. */
void disk_cut_power(const char *copy, enum disk_luck luck);

#endif
