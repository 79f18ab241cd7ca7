/* Core scheduling: only threads with the same cookie may run on one core at the same time. */
#pragma once
#include <stdint.h>

enum { KL_NEW_COOKIE = -1, KL_NO_COOKIE = 0 };

/* 0 if cookies work here. EINVAL if the kernel lacks them, and ENODEV if no core has two threads. */
int kl_cookie_probe(void);

/* Each thread's cookie, which is 0 for none. `errors` gets 0 or an errno for each. */
void kl_cookies_of(const int *tids, int count, uint64_t *cookies, int *errors);

/* Give threads the cookie of the thread `donor`, or a new one, or none.
 *
 * A cookie can only be passed on by a thread that has it. A thread is made for that and then ends,
 * so none of the caller's own ever has one.
 *
 * With a donor, `*cookie` is the one that it must have: its id may have gone to another thread.
 * Otherwise it is set. Returns 0, or ESTALE if the donor will not do, or the first other errno.
 * A thread that has ended is no error. */
int kl_cookie_give(int donor, uint64_t *cookie, const int *tids, int count);
