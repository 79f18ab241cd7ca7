#define _GNU_SOURCE
#include "resctrl.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

struct mounting {
    int namespace;
    const char *type, *target;
    int error;
};

/* On a thread of its own, which may change namespace once it has stopped sharing its root. */
static void *mount_there(void *argument)
{
    struct mounting *job = argument;
    if (unshare(CLONE_FS) || setns(job->namespace, CLONE_NEWNS) ||
        mount(job->type, job->target, job->type, MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
        job->error = errno;
    return NULL;
}

int kl_mount_in(const char *namespace_file, const char *type, const char *target)
{
    struct mounting job = {open(namespace_file, O_RDONLY | O_CLOEXEC), type, target, 0};
    if (job.namespace < 0)
        return errno;
    pthread_t thread;
    int error = pthread_create(&thread, NULL, mount_there, &job);
    if (!error)
        pthread_join(thread, NULL);
    close(job.namespace);
    return error ? error : job.error;
}

int kl_move_tasks(const char *tasks_file, const int *tids, int count)
{
    int fd = open(tasks_file, O_WRONLY | O_APPEND | O_CLOEXEC), error = 0;
    if (fd < 0)
        return errno;
    for (int i = 0; i < count; i++) {
        char text[16];
        int length = snprintf(text, sizeof text, "%d\n", tids[i]);
        /* 0 would mean the caller. */
        if (tids[i] > 0 && write(fd, text, length) < 0 && errno != ESRCH && !error)
            error = errno;
    }
    close(fd);
    return error;
}
