/* Count perf events for a cgroup. The kernel wants a descriptor for each event on each CPU. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { KL_MOST_IN_GROUP = 8 };

struct kl_event {
    uint32_t type;
    uint64_t config, config1, config2;
    bool exclude_user, exclude_kernel;
};

/* What one CPU has counted for a group. */
struct kl_reading {
    uint64_t size;
    uint64_t enabled_ns; /* while the cgroup was on this CPU */
    uint64_t running_ns; /* the part of that in which the group had the counters */
    uint64_t values[KL_MOST_IN_GROUP];
};

/* Open `size` events as a group, so that they count over the same instants, on each of `cpus`.
 * With a `cgroup_fd` of -1 they count the calling thread. `fds` has room for size * cpu_count.
 * Returns 0, or an errno with nothing left open. */
int kl_perf_open(int cgroup_fd, const struct kl_event *events, int size, const int *cpus,
                 int cpu_count, int *fds);

/* Each event's count over all CPUs. False if that cannot be known. */
bool kl_perf_read(const int *fds, int size, int cpu_count, double *totals);

void kl_perf_close(const int *fds, int count);

/* Add up readings, scaling for the time that the group spent waiting for counters. */
bool kl_perf_scale(const struct kl_reading *readings, int cpu_count, int size, double *totals);

enum kl_lookup { KL_FOUND, KL_NO_LIBPFM, KL_UNKNOWN_EVENT };

/* Ask libpfm4, if it is installed, for an event by name. Not for two threads at once. */
enum kl_lookup kl_perf_lookup(const char *name, struct kl_event *event);
