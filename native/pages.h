/* Idle page tracking: mark pages, and later count those that nothing has touched since. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Pages in a step. A multiple of the largest huge page, so that none is split between two. */
enum { KL_STEP_PAGES = 8192 };

struct kl_page_files {
    int cgroups; /* /proc/kpagecgroup */
    int flags;   /* /proc/kpageflags */
    int bitmap;  /* /sys/kernel/mm/page_idle/bitmap, for reading and writing */
};

struct kl_owner {
    uint64_t inode; /* of a memory cgroup's directory */
    uint64_t idle_anonymous_pages, idle_file_pages;
};

/* Add the idle pages of one step of physical memory to their owners, and mark all of those owners'
 * pages for the next scan. Other cgroups' pages are left alone. `owners` is sorted by inode.
 * Returns the number of pages in the step, which is 0 past the end of memory, or minus an errno. */
long kl_scan_pages(const struct kl_page_files *files, uint64_t step, struct kl_owner *owners,
                   size_t owner_count);
