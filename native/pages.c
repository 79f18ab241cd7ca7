#include "pages.h"

#include <errno.h>
#include <linux/kernel-page-flags.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORD = sizeof(uint64_t), STEP_WORDS = KL_STEP_PAGES / 64 };

struct step {
    uint64_t cgroups[KL_STEP_PAGES], flags[KL_STEP_PAGES];
    uint64_t idle[STEP_WORDS], marks[STEP_WORDS];
};

static int compare(const void *inode, const void *owner)
{
    uint64_t left = *(const uint64_t *)inode, right = ((const struct kl_owner *)owner)->inode;
    return (left > right) - (left < right);
}

static struct kl_owner *owner_of(uint64_t inode, struct kl_owner *owners, size_t count)
{
    return inode && count ? bsearch(&inode, owners, count, sizeof *owners, compare) : NULL;
}

static bool has(uint64_t flags, int bit)
{
    return flags >> bit & 1;
}

static void tally(struct step *step, long pages, struct kl_owner *owners, size_t count)
{
    uint64_t *counter = NULL; /* where the current page goes, if it is idle */
    for (long page = 0; page < pages; page++) {
        uint64_t flags = step->flags[page];
        /* A huge page has one owner and one idle bit, both on its head. */
        if (!has(flags, KPF_COMPOUND_TAIL)) {
            bool reclaimable = has(flags, KPF_LRU) && !has(flags, KPF_UNEVICTABLE);
            struct kl_owner *owner = reclaimable ? owner_of(step->cgroups[page], owners, count) : NULL;
            counter = NULL;
            if (owner && has(step->idle[page / 64], page % 64))
                counter = has(flags, KPF_SWAPBACKED) ? &owner->idle_anonymous_pages
                                                     : &owner->idle_file_pages;
            if (owner)
                step->marks[page / 64] |= UINT64_C(1) << page % 64;
        }
        if (counter)
            ++*counter;
    }
}

static long scan(const struct kl_page_files *files, struct step *step, off_t first,
                 struct kl_owner *owners, size_t count)
{
    ssize_t size = pread(files->cgroups, step->cgroups, sizeof step->cgroups, first * WORD);
    if (size < 0)
        return -errno;
    long pages = size / WORD / 64 * 64; /* the bitmap has no word for the last few */
    long page = 0;
    while (page < pages && !owner_of(step->cgroups[page], owners, count))
        page++;
    if (page == pages) /* free memory, a hole, or others' pages: spare the dear part */
        return pages;

    size_t bitmap_bytes = (size_t)pages / 8;
    if (pread(files->flags, step->flags, (size_t)pages * WORD, first * WORD) < 0 ||
        pread(files->bitmap, step->idle, bitmap_bytes, first / 8) < 0)
        return -errno;
    tally(step, pages, owners, count);
    return pwrite(files->bitmap, step->marks, bitmap_bytes, first / 8) < 0 ? -errno : pages;
}

long kl_scan_pages(const struct kl_page_files *files, uint64_t step, struct kl_owner *owners,
                   size_t owner_count)
{
    struct step *buffers = calloc(1, sizeof *buffers);
    if (!buffers)
        return -ENOMEM;
    long result = scan(files, buffers, (off_t)(step * KL_STEP_PAGES), owners, owner_count);
    free(buffers);
    return result;
}
