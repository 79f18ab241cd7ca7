/* Load cpu_waits.bpf.c into the kernel through libbpf, and read what it counts. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Cgroups are named by their ids, which are their directories' inode numbers. */
struct kl_wait_pair {
    uint64_t waiter;
    uint64_t holder; /* 0 for anything that is not watched */
};

struct kl_tracer {
    void *object;
    void *link;
    int watched_fd;
    int waits_fd;
};

enum { KL_NO_PROGRAM = -1, KL_NO_LIBBPF = -2, KL_NOT_CGROUPS = -3 };
enum { KL_MOST_WAIT_PAIRS = 4096 };

/* Start counting. `hierarchy` is the mount of cgroup v2, or of cgroup v1's cpu controller.
 * Returns 0, an errno, or one of the codes above. KL_NO_PROGRAM means a build without clang.
 * The kernel removes the program when the tracer is closed, or when the process ends. */
int kl_tracer_open(struct kl_tracer *tracer, const char *hierarchy);

/* Start or stop counting for a cgroup and all that is below it. Returns 0 or an errno. */
int kl_tracer_watch(const struct kl_tracer *tracer, uint64_t cgroup_id, bool is_watched);

/* Take the waits that were counted since the last call, and return how many pairs there are.
 * Each array has room for KL_MOST_WAIT_PAIRS. */
int kl_tracer_take(const struct kl_tracer *tracer, struct kl_wait_pair *pairs, uint64_t *waits_ns);

void kl_tracer_close(struct kl_tracer *tracer);
