/* A context-switch benchmark: two processes pass a byte back and forth over pipes.
 *
 *     switches ROUND_TRIPS PROCS_FILE CPU PROCS_FILE CPU
 *
 * Each process joins a cgroup, through its cgroup.procs, and keeps to one CPU.
 * It prints the nanoseconds that one pass takes.
 */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void settle(const char *procs_file, int cpu)
{
    FILE *file = fopen(procs_file, "w");
    if (!file || fprintf(file, "%d\n", getpid()) < 0 || fclose(file))
        err(1, "cannot join %s", procs_file);
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus))
        err(1, "cannot keep to CPU %d", cpu);
}

static void exchange(int out, int in, long times)
{
    for (char byte = 0; times > 0; times--)
        if (write(out, &byte, 1) != 1 || read(in, &byte, 1) != 1)
            err(1, "the other process has gone");
}

int main(int argc, char **argv)
{
    int there[2], back[2];
    if (argc != 6 || pipe(there) || pipe(back))
        errx(2, "usage: switches ROUND_TRIPS PROCS_FILE CPU PROCS_FILE CPU");
    if (fork() == 0) {
        close(there[1]);
        settle(argv[4], atoi(argv[5]));
        for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
            ;
        return 0;
    }
    close(back[1]);
    settle(argv[2], atoi(argv[3]));
    long round_trips = atol(argv[1]);
    struct timespec start, end;
    exchange(there[1], back[0], round_trips / 10); /* to warm up */
    clock_gettime(CLOCK_MONOTONIC, &start);
    exchange(there[1], back[0], round_trips);
    clock_gettime(CLOCK_MONOTONIC, &end);
    close(there[1]);
    wait(NULL);
    double took_ns = (double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec);
    printf("%.1f\n", took_ns / (double)round_trips / 2);
    return 0;
}
