/* Who held a CPU while another cgroup's task waited for it. This runs in the kernel.
 *
 * Each CPU keeps a short list of who has held it. When a task gets the CPU after a wait, the wait
 * is divided among those who held the CPU meanwhile, and added to the table `waits`.
 *
 * It runs at every context switch, so nearly every call must return at once:
 *
 * - The kernel already notes when a task joined the run queue, so wake-ups need no hook.
 * - The run queue's own clock is used, which the scheduler has just updated.
 * - Time is counted in slices of 131 µs. A slice belongs to the task that was running at its end,
 *   so a switch within a slice changes nothing. Waits shorter than a slice are left out.
 *
 * It includes no header, so that building needs only clang. libbpf finds each field of the
 * kernel's structures by its name, in the kernel's BTF.
 */

typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

enum {
    SLICE_BITS = 17,
    TURNS = 32,               /* a power of two */
    MOST_WAITS_IN_A_SLICE = 4, /* bounds the cost on a CPU with thousands of runnable tasks */
    MOST_DEPTH = 8,           /* of a task's cgroup, below the one that is watched */
    MOST_WATCHED = 8192,
    MOST_PAIRS = 4096,
    UNWATCHED = 0,
};
#define IDLE (~0ULL)

/* --- The kernel's side, from linux/bpf.h and linux/sched.h --- */

enum { HASH = 1, PER_CPU_ARRAY = 6, ONLY_IF_NEW = 1 };
static void *(*const lookup)(void *map, const void *key) = (void *)1;
static long (*const update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct kernfs_node {
    u64 id;
};
struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};
struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};
struct css_set {
    struct cgroup *dfl_cgrp;
};
struct task_group {
    struct cgroup_subsys_state css;
};
struct rq {
    u64 clock;
};
struct cfs_rq {
    struct rq *rq;
};
struct sched_entity {
    struct cfs_rq *cfs_rq;
};
struct sched_info {
    u64 last_queued;
};
struct task_struct {
    int pid;
    struct sched_entity se;
    struct task_group *sched_task_group;
    struct sched_info sched_info;
    struct css_set *cgroups;
};
#pragma clang attribute pop

/* --- Tables --- */

struct turn {
    u64 holder; /* a watched cgroup's id, UNWATCHED or IDLE */
    u64 end_ns; /* it began when the turn before it ended */
};

struct cpu {
    u64 slice;
    u32 waits_in_slice;
    u32 latest;
    struct turn turns[TURNS];
};

struct pair {
    u64 waiter;
    u64 holder;
};

/* libbpf reads a table's definition from these members' types. */
#define TABLE(name, kind, size, key_type, value_type) \
    struct {                                          \
        int (*type)[kind];                            \
        int (*max_entries)[size];                     \
        key_type *key;                                \
        value_type *value;                            \
    } name SECTION(".maps")

TABLE(cpus, PER_CPU_ARRAY, 1, u32, struct cpu);
TABLE(watched, HASH, MOST_WATCHED, u64, u32);
TABLE(waits, HASH, MOST_PAIRS, struct pair, u64);

/* --- Counting --- */

/* The id of the nearest watched cgroup that holds a task. On cgroup v1, in the cpu hierarchy. */
INLINE u64 owner_of(struct task_struct *task, int version)
{
    struct cgroup *cgroup =
        version == 2 ? task->cgroups->dfl_cgrp : task->sched_task_group->css.cgroup;
    for (int depth = 0; cgroup && depth < MOST_DEPTH; depth++) {
        u64 id = cgroup->kn->id;
        if (lookup(&watched, &id))
            return id;
        struct cgroup_subsys_state *parent = cgroup->self.parent;
        if (!parent)
            break;
        cgroup = parent->cgroup;
    }
    return UNWATCHED;
}

INLINE void end_turn(struct cpu *cpu, u64 holder, u64 now_ns)
{
    if (cpu->turns[cpu->latest % TURNS].holder != holder)
        cpu->latest++;
    cpu->turns[cpu->latest % TURNS] = (struct turn){holder, now_ns};
}

INLINE void add_wait(u64 waiter, u64 holder, u64 wait_ns)
{
    struct pair pair = {waiter, holder};
    u64 *total_ns = lookup(&waits, &pair);
    if (total_ns)
        __sync_fetch_and_add(total_ns, wait_ns);
    else
        update(&waits, &pair, &wait_ns, ONLY_IF_NEW);
}

INLINE void divide_wait(struct cpu *cpu, u64 waiter, u64 queued_ns)
{
    for (u32 back = 0; back < TURNS - 1; back++) {
        struct turn *turn = &cpu->turns[(cpu->latest - back) % TURNS];
        u64 start_ns = cpu->turns[(cpu->latest - back - 1) % TURNS].end_ns;
        if (turn->end_ns <= queued_ns)
            break;
        if (start_ns < queued_ns)
            start_ns = queued_ns;
        if (turn->holder != IDLE)
            add_wait(waiter, turn->holder, turn->end_ns - start_ns);
    }
}

INLINE int on_switch(u64 *arguments, int version)
{
    struct task_struct *previous = (void *)arguments[1];
    struct task_struct *next = (void *)arguments[2];
    u32 zero = 0;
    struct cpu *cpu = lookup(&cpus, &zero);
    if (!cpu)
        return 0;

    u64 now_ns = previous->se.cfs_rq->rq->clock;
    if (now_ns >> SLICE_BITS != cpu->slice) {
        cpu->slice = now_ns >> SLICE_BITS;
        cpu->waits_in_slice = 0;
        end_turn(cpu, previous->pid ? owner_of(previous, version) : IDLE, now_ns);
    }

    u64 queued_ns = next->sched_info.last_queued;
    if (!queued_ns || queued_ns + (1 << SLICE_BITS) > now_ns)
        return 0;
    if (cpu->waits_in_slice++ >= MOST_WAITS_IN_A_SLICE)
        return 0;
    u64 waiter = owner_of(next, version);
    if (waiter != UNWATCHED)
        divide_wait(cpu, waiter, queued_ns);
    return 0;
}

SECTION("tp_btf/sched_switch") int koordlet_v1(u64 *arguments)
{
    return on_switch(arguments, 1);
}

SECTION("tp_btf/sched_switch") int koordlet_v2(u64 *arguments)
{
    return on_switch(arguments, 2);
}

/* The kernel lets only a program under a GPL-compatible licence read its structures. */
char licence[] SECTION("license") = "Dual BSD/GPL";
