/* The loader, with programs that cannot load. tests/runtime/test_why.py runs the real one. */
#include "check.h"
#include "cpu_waits.h"

/* cpu_waits.c declares these as constants. Here the size changes, to play two builds. */
_Alignas(8) unsigned char kl_bpf_object[64] = "not an ELF file";
size_t kl_bpf_object_size;

int main(void)
{
    struct kl_tracer tracer;
    assert(kl_tracer_open(&tracer, ".") == KL_NO_PROGRAM);
    kl_tracer_close(&tracer);

    kl_bpf_object_size = sizeof kl_bpf_object;
    int descriptors = open_descriptors();
    assert(kl_tracer_open(&tracer, ".") == KL_NOT_CGROUPS);
    const char *mounts[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/cpu"}; /* by the host's version */
    for (int n = 0; n < 2; n++) {
        assert(kl_tracer_open(&tracer, mounts[n]) != 0);
        assert(!tracer.object && !tracer.link);
    }
    assert(open_descriptors() == descriptors);
    return 0;
}
