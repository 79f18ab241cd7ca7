#define _GNU_SOURCE
#include "check.h"
#include "resctrl.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

int main(void)
{
    int ends[2];
    char path[32], text[32] = "";
    assert(pipe(ends) == 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[1]);
    int before = open_descriptors();

    assert(kl_move_tasks(path, (int[]){12, 0, 4194304}, 3) == 0);
    assert(read(ends[0], text, sizeof text) > 0 && strcmp(text, "12\n4194304\n") == 0);
    assert(kl_move_tasks("/dev/full", (int[]){12}, 1) == ENOSPC);
    assert(kl_move_tasks("no-such-group/tasks", (int[]){12}, 1) == ENOENT);

    put("not-a-namespace", "", 0);
    assert(kl_mount_in("no-such-file", "tmpfs", "nowhere") == ENOENT);
    assert(kl_mount_in("not-a-namespace", "tmpfs", "nowhere") == EINVAL);
    assert(open_descriptors() == before);
}
