#include "tests/support/memory_search.h"

#include "tests/support/harness.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_SECRETS = 64, TABLE_BITS = 16, TABLE_SIZE = 1 << TABLE_BITS, CHUNK = 1 << 16 };

struct piece {
    uint64_t bytes; /* 0 in a free place */
    size_t secret;
};

struct memory_search {
    const char *names[MAX_SECRETS];
    size_t secrets, pieces;
    struct piece table[TABLE_SIZE];
};

struct mapping {
    const char *line;
    uintptr_t start, end;
    bool searched, dumpable, swappable;
};

struct memory_search *memory_search_new(void)
{
    return test_alloc(sizeof(struct memory_search));
}

static size_t place_of(const struct memory_search *search, uint64_t bytes)
{
    size_t place = (size_t)(bytes * UINT64_C(0x9e3779b97f4a7c15) >> (64 - TABLE_BITS));

    while (search->table[place].bytes && search->table[place].bytes != bytes)
        place = (place + 1) % TABLE_SIZE;
    return place;
}

static void add_piece(struct memory_search *search, uint64_t bytes)
{
    CHECK(++search->pieces < TABLE_SIZE / 2);
    search->table[place_of(search, bytes)] = (struct piece){ bytes, search->secrets };
}

void memory_search_add(struct memory_search *search, const char *name, const void *secret, size_t size)
{
    uint64_t bytes;

    CHECK_MSG(search->secrets < MAX_SECRETS && size >= sizeof bytes, "cannot search for %s", name);
    for (size_t at = 0; at + sizeof bytes <= size; at++) {
        memcpy(&bytes, (const uint8_t *)secret + at, sizeof bytes);
        add_piece(search, bytes);
        add_piece(search, __builtin_bswap64(bytes));
    }
    search->names[search->secrets++] = name;
}

static void note(struct memory_finding *finding, const struct mapping *mapping)
{
    finding->anywhere = mapping->line;
    if (mapping->dumpable)
        finding->dumpable = mapping->line;
    if (mapping->swappable)
        finding->swappable = mapping->line;
}

static void search_mapping(const struct memory_search *search, int memory, const struct mapping *mapping,
                           struct memory_finding *findings)
{
    static uint8_t chunk[CHUNK + sizeof(uint64_t)];

    for (uintptr_t start = mapping->start; start < mapping->end; start += CHUNK) {
        size_t size = mapping->end - start < sizeof chunk ? mapping->end - start : sizeof chunk;
        uint64_t bytes;

        CHECK_MSG(pread(memory, chunk, size, (off_t)start) == (ssize_t)size, "cannot read %s", mapping->line);
        for (size_t at = 0; at + sizeof bytes <= size; at++) {
            memcpy(&bytes, chunk + at, sizeof bytes);
            const struct piece *piece = bytes ? &search->table[place_of(search, bytes)] : NULL;
            if (piece && piece->bytes)
                note(&findings[piece->secret], mapping);
        }
    }
}

/* Returns whether the line is the last one about its mapping. */
static bool read_line(const char *line, struct mapping *mapping)
{
    char *rest;
    uintptr_t start = strtoul(line, &rest, 16);

    if (*rest == '-') {
        *mapping = (struct mapping){ .line = test_format("%s", line), .start = start };
        mapping->end = strtoul(rest + 1, &rest, 16);
        mapping->searched = strncmp(rest, " rw", 3) == 0 && rest[4] == 'p';
    }
    if (strncmp(line, "VmFlags:", strlen("VmFlags:")) != 0)
        return false;
    mapping->searched &= !strstr(line, " io");
    mapping->dumpable = !strstr(line, " dd");
    mapping->swappable = !strstr(line, " lo");
    return true;
}

const struct memory_finding *memory_search_run(const struct memory_search *search, pid_t process)
{
    struct memory_finding *findings = test_alloc((search->secrets + 1) * sizeof *findings);
    int memory = open(test_format("/proc/%d/mem", process), O_RDONLY);
    struct mapping mapping = { 0 };
    char line[1024];

    if (memory < 0)
        SKIP("this system does not let a process read its child's memory");
    FILE *maps = fopen(test_format("/proc/%d/smaps", process), "r");
    CHECK(maps);
    for (size_t i = 0; i < search->secrets; i++)
        findings[i].name = search->names[i];
    while (fgets(line, sizeof line, maps))
        if (read_line(line, &mapping) && mapping.searched)
            search_mapping(search, memory, &mapping, findings);
    CHECK(fclose(maps) == 0 && close(memory) == 0);
    return findings;
}
