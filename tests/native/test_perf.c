#include <errno.h>
#include <linux/perf_event.h>
#include <sys/mman.h>

#include "check.h"
#include "perf.h"

/* User space only, which needs no privilege. */
static const struct kl_event FAULTS = {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, 0, 0, false, true};
static const struct kl_event MINOR = {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN, 0, 0, false, true};
static const struct kl_event NONSENSE = {PERF_TYPE_SOFTWARE, 9999, 0, 0, false, true};

static void test_each_cpu_is_scaled_for_its_own_multiplexing(void)
{
    struct kl_reading readings[] = {{2, 100, 100, {30, 10}}, {2, 100, 25, {10, 10}}, {2, 0, 0, {0, 0}}};
    double totals[2];
    assert(kl_perf_scale(readings, 3, 2, totals) && totals[0] == 70 && totals[1] == 50);
    readings[2].enabled_ns = 9000; /* a clock that the kernel has left going */
    assert(kl_perf_scale(readings, 3, 2, totals) && totals[0] == 70 && totals[1] == 50);
}

static void test_idle_is_zero_and_starved_is_unknown(void)
{
    double total = -1;
    assert(kl_perf_scale(&(struct kl_reading){1, 0, 0, {0}}, 1, 1, &total) && total == 0);
    assert(!kl_perf_scale(&(struct kl_reading){1, 100, 0, {0}}, 1, 1, &total));
}

static void test_a_real_group_counts_known_faults(void)
{
    enum { PAGES = 1000, STRIDE = 65536 };
    int fds[2], before = open_descriptors();
    double totals[2];
    volatile char *memory = mmap(0, PAGES * STRIDE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, PAGES * STRIDE, MADV_NOHUGEPAGE);
    assert(kl_perf_open(-1, (struct kl_event[]){FAULTS, MINOR}, 2, (int[]){-1}, 1, fds) == 0);
    for (int page = 0; page < PAGES; page++)
        memory[page * STRIDE] = 1;
    assert(kl_perf_read(fds, 2, 1, totals));
    assert(totals[0] >= PAGES && totals[0] < 3 * PAGES); /* a sanitizer's shadow faults too */
    assert(totals[1] >= PAGES && totals[1] <= totals[0]);
    kl_perf_close(fds, 2);
    assert(open_descriptors() == before);
    assert(!kl_perf_read(fds, 2, 1, totals));
}

static void test_a_failure_leaves_nothing_open(void)
{
    int fds[4], before = open_descriptors();
    assert(kl_perf_open(-1, (struct kl_event[]){FAULTS, NONSENSE}, 2, (int[]){-1}, 1, fds) == ENOENT);
    assert(kl_perf_open(-1, (struct kl_event[]){FAULTS, MINOR}, 2, (int[]){0, 99999}, 2, fds) == EINVAL);
    assert(kl_perf_open(-1, &FAULTS, KL_MOST_IN_GROUP + 1, (int[]){-1}, 1, fds) == EINVAL);
    assert(open_descriptors() == before);
}

static void test_libpfm_knows_names(void)
{
    struct kl_event event;
    assert(kl_perf_lookup("perf::PERF_COUNT_SW_PAGE_FAULTS", &event) == KL_FOUND);
    assert(event.type == FAULTS.type && event.config == FAULTS.config && !event.exclude_user);
    assert(kl_perf_lookup("NO_SUCH_EVENT", &event) == KL_UNKNOWN_EVENT);
}

int main(void)
{
    test_each_cpu_is_scaled_for_its_own_multiplexing();
    test_idle_is_zero_and_starved_is_unknown();
    test_a_real_group_counts_known_faults();
    test_a_failure_leaves_nothing_open();
    test_libpfm_knows_names();
}
