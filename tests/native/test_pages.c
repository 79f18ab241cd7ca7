/* On plain files that are laid out like the kernel's. The guest's tests have the real ones. */
#include <errno.h>
#include <fcntl.h>
#include <linux/kernel-page-flags.h>
#include <unistd.h>

#include "check.h"
#include "pages.h"

enum { PAGES = KL_STEP_PAGES + 128 + 5, OURS = 10, ALSO_OURS = 20, OTHERS = 15 };
enum { FILE_PAGE = 1 << KPF_LRU, ANONYMOUS = FILE_PAGE | 1 << KPF_SWAPBACKED };

static uint64_t cgroups[PAGES], flags[PAGES], bitmap[PAGES / 64];

static void set(int page, uint64_t owner, uint64_t kind, uint64_t idle)
{
    cgroups[page] = owner;
    flags[page] = kind;
    bitmap[page / 64] |= idle << page % 64;
}

int main(void)
{
    set(0, OURS, ANONYMOUS, 1);
    set(1, OURS, ANONYMOUS, 0);
    set(2, OURS, FILE_PAGE, 1);
    set(3, OTHERS, FILE_PAGE, 1);
    set(4, OURS, ANONYMOUS | 1 << KPF_UNEVICTABLE, 1);
    set(5, OURS, 1 << KPF_SLAB, 1);
    set(512, ALSO_OURS, ANONYMOUS | 1 << KPF_COMPOUND_HEAD, 1);
    for (int page = 513; page < 1024; page++)
        set(page, 0, 1 << KPF_COMPOUND_TAIL, 0);
    set(KL_STEP_PAGES + 127, ALSO_OURS, FILE_PAGE, 1);
    put("cgroups", cgroups, sizeof cgroups);
    put("flags", flags, sizeof flags);
    put("bitmap", bitmap, sizeof bitmap);

    struct kl_page_files files = {open("cgroups", O_RDONLY), open("flags", O_RDONLY), open("bitmap", O_RDWR)};
    struct kl_owner owners[] = {{OURS, 0, 0}, {ALSO_OURS, 0, 0}};
    assert(kl_scan_pages(&files, 0, owners, 2) == KL_STEP_PAGES);
    assert(kl_scan_pages(&files, 1, owners, 2) == 128);
    assert(kl_scan_pages(&files, 2, owners, 2) == 0);
    assert(owners[0].idle_anonymous_pages == 1 && owners[0].idle_file_pages == 1);
    assert(owners[1].idle_anonymous_pages == 512 && owners[1].idle_file_pages == 1);

    /* Only our own reclaimable pages are marked, and a huge page only by its head. */
    assert(pread(files.bitmap, bitmap, sizeof bitmap, 0) == sizeof bitmap);
    assert(bitmap[0] == 0x7 && bitmap[512 / 64] == 1 && bitmap[512 / 64 + 1] == 0);

    assert(kl_scan_pages(&files, 0, NULL, 0) == KL_STEP_PAGES);
    close(files.bitmap);
    assert(kl_scan_pages(&files, 0, owners, 2) == -EBADF);
}
