#include "perf.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_event(int cgroup_fd, const struct kl_event *event, int cpu, int leader)
{
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = event->type,
        .config = event->config,
        .config1 = event->config1,
        .config2 = event->config2,
        .exclude_user = event->exclude_user,
        .exclude_kernel = event->exclude_kernel,
        .read_format =
            PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
    };
    unsigned long flags = PERF_FLAG_FD_CLOEXEC | (cgroup_fd >= 0 ? PERF_FLAG_PID_CGROUP : 0);
    attr.disabled = leader < 0; /* until the group is whole, or its leader would count alone */
    return (int)syscall(SYS_perf_event_open, &attr, cgroup_fd >= 0 ? cgroup_fd : 0, cpu, leader,
                        flags);
}

int kl_perf_open(int cgroup_fd, const struct kl_event *events, int size, const int *cpus,
                 int cpu_count, int *fds)
{
    if (size < 1 || size > KL_MOST_IN_GROUP)
        return EINVAL;
    for (int n = 0; n < size * cpu_count; n++) {
        int member = n % size;
        fds[n] = open_event(cgroup_fd, &events[member], cpus[n / size], member ? fds[n - member] : -1);
        if (fds[n] < 0) {
            int error = errno;
            kl_perf_close(fds, n);
            return error;
        }
    }
    for (int cpu = 0; cpu < cpu_count; cpu++) {
        if (syscall(SYS_ioctl, fds[cpu * size], PERF_EVENT_IOC_ENABLE, 0) < 0) {
            int error = errno;
            kl_perf_close(fds, size * cpu_count);
            return error;
        }
    }
    return 0;
}

bool kl_perf_scale(const struct kl_reading *readings, int cpu_count, int size, double *totals)
{
    bool was_enabled = false, has_run = false;
    for (int n = 0; n < size; n++)
        totals[n] = 0;
    for (const struct kl_reading *one = readings; one < readings + cpu_count; one++) {
        was_enabled |= one->enabled_ns > 0;
        /* Nothing is made up for such a CPU. The kernel can leave a cgroup's clock going on one that
         * the cgroup has left, so it may show a whole window of time in which nothing happened. */
        if (!one->running_ns)
            continue;
        has_run = true;
        for (int n = 0; n < size; n++)
            totals[n] += (double)one->values[n] * (double)one->enabled_ns / (double)one->running_ns;
    }
    return has_run || !was_enabled; /* an idle cgroup has counted nothing; a starved one, who knows */
}

bool kl_perf_read(const int *fds, int size, int cpu_count, double *totals)
{
    struct kl_reading *readings = calloc((size_t)cpu_count, sizeof *readings);
    size_t bytes = offsetof(struct kl_reading, values) + (size_t)size * sizeof(uint64_t);
    bool whole = readings != NULL;
    for (int cpu = 0; whole && cpu < cpu_count; cpu++)
        whole = read(fds[cpu * size], &readings[cpu], sizeof *readings) == (ssize_t)bytes;
    whole = whole && kl_perf_scale(readings, cpu_count, size, totals);
    free(readings);
    return whole;
}

void kl_perf_close(const int *fds, int count)
{
    while (count > 0) /* members first: without their leader, each would be scheduled anew */
        close(fds[--count]);
}

/* libpfm4's interface, declared here so that building needs no header of its. */
struct pfm_request {
    struct perf_event_attr *attr;
    char **full_name;
    size_t size;
    int outputs[4];
};
typedef int pfm_initialize(void);
typedef int pfm_encode(const char *name, int levels, int os, struct pfm_request *request);
enum { PFM_KERNEL_AND_USER = 0x1 | 0x8, PFM_FOR_PERF_EVENTS = 1 };

enum kl_lookup kl_perf_lookup(const char *name, struct kl_event *event)
{
    static void *library; /* stays loaded, since it keeps tables */
    if (!library && !(library = dlopen("libpfm.so.4", RTLD_NOW | RTLD_LOCAL)))
        return KL_NO_LIBPFM;
    pfm_initialize *initialize = (pfm_initialize *)dlsym(library, "pfm_initialize");
    pfm_encode *encode = (pfm_encode *)dlsym(library, "pfm_get_os_event_encoding");
    if (!initialize || !encode || initialize() != 0)
        return KL_NO_LIBPFM;

    struct perf_event_attr attr = {.size = sizeof attr};
    struct pfm_request request = {.attr = &attr, .size = sizeof request};
    if (encode(name, PFM_KERNEL_AND_USER, PFM_FOR_PERF_EVENTS, &request) != 0)
        return KL_UNKNOWN_EVENT;
    *event = (struct kl_event){attr.type,    attr.config,       attr.config1,
                               attr.config2, attr.exclude_user, attr.exclude_kernel};
    return KL_FOUND;
}
