/* Each test_*.c is a program. It runs in an empty directory, and exits 0 if all is well. */
#pragma once
#undef NDEBUG
#include <assert.h>
#include <dirent.h>
#include <stdio.h>

static inline void put(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "w");
    assert(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

static inline int open_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}
