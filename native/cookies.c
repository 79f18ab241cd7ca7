#define _GNU_SOURCE
#include "cookies.h"

#include <errno.h>
#include <pthread.h>
#include <sys/prctl.h>

/* From linux/prctl.h, which has them only since 5.14. */
enum { SCHED_CORE = 62, GET = 0, CREATE = 1, SHARE_TO = 2, SHARE_FROM = 3, ONE_THREAD = 0 };
enum { SELF = 0 };

struct errand {
    int donor;
    uint64_t *cookie;
    const int *tids;
    int count;
    int error;
};

static int call(unsigned long command, int tid, uint64_t *cookie)
{
    unsigned long scope = ONE_THREAD;
    return prctl(SCHED_CORE, command, (unsigned long)tid, scope, (unsigned long)cookie) ? errno : 0;
}

int kl_cookie_probe(void)
{
    uint64_t cookie;
    return call(GET, SELF, &cookie);
}

void kl_cookies_of(const int *tids, int count, uint64_t *cookies, int *errors)
{
    for (int i = 0; i < count; i++) {
        cookies[i] = 0;
        errors[i] = tids[i] > 0 ? call(GET, tids[i], &cookies[i]) : ESRCH;
    }
}

static int take_cookie(int donor, uint64_t *cookie)
{
    uint64_t own = 0;
    int error = 0;
    if (donor == KL_NEW_COOKIE)
        error = call(CREATE, SELF, NULL);
    else if (donor != KL_NO_COOKIE)
        error = call(SHARE_FROM, donor, NULL);
    if (error || (error = call(GET, SELF, &own)))
        return error == ESRCH ? ESTALE : error;
    if (donor == KL_NO_COOKIE && own)
        return EPERM; /* we were started with one, and would only spread it */
    if (donor > 0 && own != *cookie)
        return ESTALE;
    *cookie = own;
    return 0;
}

static void *run(void *argument)
{
    struct errand *errand = argument;
    if ((errand->error = take_cookie(errand->donor, errand->cookie)))
        return NULL;
    for (int i = 0; i < errand->count; i++) {
        int error = errand->tids[i] > 0 ? call(SHARE_TO, errand->tids[i], NULL) : ESRCH;
        if (error != ESRCH && !errand->error)
            errand->error = error;
    }
    return NULL;
}

int kl_cookie_give(int donor, uint64_t *cookie, const int *tids, int count)
{
    struct errand errand = {donor, cookie, tids, count, 0};
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, &errand);
    if (error)
        return error;
    pthread_join(thread, NULL);
    return errand.error;
}
