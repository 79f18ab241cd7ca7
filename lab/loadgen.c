/* An open-loop load generator: each request is due at its time, whatever became of the others.
 *
 *     loadgen ADDRESS PORT RATE SECONDS KEYS BEFORE AFTER END
 *
 * A request is BEFORE, a random number below KEYS in five digits, and AFTER. A reply ends with END.
 * Arrivals are Poisson, from a fixed seed. For each request it prints when it was due, in seconds of
 * CLOCK_MONOTONIC, and the seconds from then until its reply had come.
 *
 * It stands for another machine, so it runs at real-time priority and never waits for a CPU.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <math.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { CONNECTIONS = 64, TIMER = CONNECTIONS, TAIL = 16 };
static const double PATIENCE_S = 2; /* after the last is due. The unanswered count as this late. */

struct connection {
    int fd;
    long request;
    char tail[TAIL]; /* the last bytes received, since END may come in two pieces */
};

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void wake_at(int timer, double at_s)
{
    struct itimerspec when = {.it_value = {(time_t)at_s, (long)(fmod(at_s, 1) * 1e9)}};
    timerfd_settime(timer, TFD_TIMER_ABSTIME, &when, NULL);
}

static void watch(int poller, int fd, unsigned name)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u32 = name};
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event))
        err(1, "epoll_ctl");
}

static int connect_to(const char *address, int port)
{
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (!inet_aton(address, &server.sin_addr) || connect(fd, (void *)&server, sizeof server))
        err(1, "cannot connect to %s:%d", address, port);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
}

/* Returns whether the whole reply has now come. */
static int receive(struct connection *one, const char *end)
{
    static char data[TAIL + (1 << 17)];
    memcpy(data, one->tail, TAIL);
    ssize_t size = recv(one->fd, data + TAIL, sizeof data - TAIL, MSG_DONTWAIT);
    if (size == 0)
        errx(1, "the server closed a connection");
    if (size < 0)
        return 0;
    memcpy(one->tail, data + size, TAIL);
    return memcmp(one->tail + TAIL - strlen(end), end, strlen(end)) == 0;
}

int main(int argc, char **argv)
{
    if (argc != 9 || strlen(argv[8]) > TAIL)
        errx(2, "usage: loadgen ADDRESS PORT RATE SECONDS KEYS BEFORE AFTER END");
    double rate = atof(argv[3]);
    long count = lround(rate * atof(argv[4])), keys = atol(argv[5]);
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}))
        err(1, "cannot have real-time priority");

    struct connection connections[CONNECTIONS] = {0};
    int idle[CONNECTIONS], idle_count = 0;
    int poller = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
    watch(poller, timer, TIMER);
    for (int n = 0; n < CONNECTIONS; n++) {
        connections[n].fd = connect_to(argv[1], atoi(argv[2]));
        watch(poller, connections[n].fd, n);
        idle[idle_count++] = n;
    }

    double *due_s = calloc(count, sizeof *due_s), *took_s = calloc(count, sizeof *took_s);
    double at_s = now_s() + 0.05;
    srand48(atoi(argv[2]));
    for (long n = 0; n < count; n++)
        due_s[n] = at_s += -log(1 - drand48()) / rate;

    long sent = 0, answered = 0;
    double give_up_s = at_s + PATIENCE_S;
    while (answered < count && now_s() < give_up_s) {
        while (sent < count && idle_count && due_s[sent] <= now_s()) {
            struct connection *one = &connections[idle[--idle_count]];
            one->request = sent++;
            if (dprintf(one->fd, "%s%05ld%s", argv[6], lrand48() % keys, argv[7]) < 0)
                err(1, "cannot send");
        }
        wake_at(timer, sent < count && idle_count ? due_s[sent] : give_up_s);
        struct epoll_event events[CONNECTIONS + 1];
        int ready = epoll_wait(poller, events, CONNECTIONS + 1, -1);
        for (int n = 0; n < ready; n++) {
            unsigned name = events[n].data.u32;
            if (name != TIMER && receive(&connections[name], argv[8])) {
                long request = connections[name].request;
                took_s[request] = now_s() - due_s[request];
                idle[idle_count++] = name;
                answered++;
            }
        }
    }

    /* Another generator may still be measuring, and must not wait behind the printing. */
    sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
    for (long n = 0; n < count; n++)
        printf("%.6f %.6f\n", due_s[n], took_s[n] > 0 ? took_s[n] : give_up_s - due_s[n]);
    return 0;
}
