#include "cpu_waits.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/magic.h>
#include <malloc.h>
#include <stddef.h>
#include <sys/vfs.h>

/* cpu_waits.bpf.c, compiled. build.py defines these. */
extern const unsigned char kl_bpf_object[];
extern const size_t kl_bpf_object_size;

/* libbpf is loaded on use, so that a host without it still runs the daemon. Its interface is
 * declared here, so that building needs no header of its. */
static struct {
    void *(*libbpf_set_print)(void *print);
    void *(*bpf_object__open_mem)(const void *object, size_t size, const void *options);
    int (*bpf_object__load)(void *object);
    void *(*bpf_object__find_program_by_name)(const void *object, const char *name);
    int (*bpf_object__find_map_fd_by_name)(const void *object, const char *name);
    void (*bpf_object__close)(void *object);
    void *(*bpf_program__attach)(const void *program);
    int (*bpf_link__destroy)(void *link);
    int (*bpf_map_update_elem)(int fd, const void *key, const void *value, uint64_t flags);
    int (*bpf_map_delete_elem)(int fd, const void *key);
    int (*bpf_map_lookup_and_delete_batch)(int fd, void *from, void *next, void *keys, void *values,
                                           uint32_t *count, const void *options);
} libbpf;

#define FIND(name) (libbpf.name = dlsym(library, #name))

static bool load_libbpf(void)
{
    void *library = dlopen("libbpf.so.1", RTLD_NOW | RTLD_LOCAL);
    return library && FIND(libbpf_set_print) && FIND(bpf_object__open_mem) &&
           FIND(bpf_object__load) && FIND(bpf_object__find_program_by_name) &&
           FIND(bpf_object__find_map_fd_by_name) && FIND(bpf_object__close) &&
           FIND(bpf_program__attach) && FIND(bpf_link__destroy) && FIND(bpf_map_update_elem) &&
           FIND(bpf_map_delete_elem) && FIND(bpf_map_lookup_and_delete_batch);
}

static int load_and_attach(struct kl_tracer *tracer, const char *name)
{
    tracer->object = libbpf.bpf_object__open_mem(kl_bpf_object, kl_bpf_object_size, NULL);
    if (!tracer->object || libbpf.bpf_object__load(tracer->object))
        return errno;
    tracer->watched_fd = libbpf.bpf_object__find_map_fd_by_name(tracer->object, "watched");
    tracer->waits_fd = libbpf.bpf_object__find_map_fd_by_name(tracer->object, "waits");
    void *program = libbpf.bpf_object__find_program_by_name(tracer->object, name);
    if (!program || !(tracer->link = libbpf.bpf_program__attach(program)))
        return errno;
    return 0;
}

/* Any other file system's inode numbers would be taken for the ids of unrelated cgroups. */
static const char *program_for(const char *hierarchy)
{
    struct statfs about;
    if (statfs(hierarchy, &about))
        return NULL;
    if (about.f_type == CGROUP2_SUPER_MAGIC)
        return "koordlet_v2";
    return about.f_type == CGROUP_SUPER_MAGIC ? "koordlet_v1" : NULL;
}

int kl_tracer_open(struct kl_tracer *tracer, const char *hierarchy)
{
    *tracer = (struct kl_tracer){0};
    if (!kl_bpf_object_size)
        return KL_NO_PROGRAM;
    const char *program = program_for(hierarchy);
    if (!program)
        return KL_NOT_CGROUPS;
    if (!load_libbpf())
        return KL_NO_LIBBPF;
    libbpf.libbpf_set_print(NULL); /* it would write pages to our standard error */
    int error = load_and_attach(tracer, program);
    if (error)
        kl_tracer_close(tracer);
#ifdef __GLIBC__
    malloc_trim(0); /* libbpf has read and freed the kernel's BTF, which is several MiB */
#endif
    return error;
}

int kl_tracer_watch(const struct kl_tracer *tracer, uint64_t cgroup_id, bool is_watched)
{
    uint32_t unused = 0;
    if (is_watched)
        return -libbpf.bpf_map_update_elem(tracer->watched_fd, &cgroup_id, &unused, 0);
    return -libbpf.bpf_map_delete_elem(tracer->watched_fd, &cgroup_id);
}

int kl_tracer_take(const struct kl_tracer *tracer, struct kl_wait_pair *pairs, uint64_t *waits_ns)
{
    uint32_t count = KL_MOST_WAIT_PAIRS, next;
    int error = -libbpf.bpf_map_lookup_and_delete_batch(tracer->waits_fd, NULL, &next, pairs,
                                                        waits_ns, &count, NULL);
    return error && error != ENOENT ? 0 : (int)count; /* ENOENT marks the table's end */
}

void kl_tracer_close(struct kl_tracer *tracer)
{
    if (tracer->link)
        libbpf.bpf_link__destroy(tracer->link);
    if (tracer->object)
        libbpf.bpf_object__close(tracer->object);
    *tracer = (struct kl_tracer){0};
}
