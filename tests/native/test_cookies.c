/* With a stand-in for prctl, since few machines have core scheduling. The guest has the real one. */
#define _GNU_SOURCE
#include "check.h"
#include "cookies.h"

#include <errno.h>
#include <stdarg.h>

enum { GONE = 7, FORBIDDEN = 8, TASKS = 9 };
static uint64_t of_task[TASKS], made;
static _Thread_local uint64_t own;

int prctl(int option, ...)
{
    va_list list;
    va_start(list, option);
    unsigned long command = va_arg(list, unsigned long), tid = va_arg(list, unsigned long);
    unsigned long scope = va_arg(list, unsigned long);
    uint64_t *out = (uint64_t *)va_arg(list, unsigned long);
    va_end(list);
    assert(option == 62 && scope == 0 && (out != NULL) == (command == 0));
    if (tid == GONE || tid == FORBIDDEN) {
        errno = tid == GONE ? ESRCH : EPERM;
        return -1;
    }
    uint64_t *target = tid ? &of_task[tid] : &own;
    if (command == 0)
        *out = *target;
    else if (command == 3)
        own = *target;
    else
        *target = command == 1 ? ++made : own;
    return 0;
}

int main(void)
{
    uint64_t cookie = 0, seen[3];
    int errors[3];
    assert(kl_cookie_probe() == 0);
    assert(kl_cookie_give(KL_NEW_COOKIE, &cookie, (int[]){1, GONE, 0, 2}, 4) == 0);
    assert(cookie == 1 && of_task[1] == 1 && of_task[2] == 1);
    assert(kl_cookie_give(2, &cookie, (int[]){FORBIDDEN, 3}, 2) == EPERM && of_task[3] == 1);

    assert(kl_cookie_give(GONE, &cookie, (int[]){4}, 1) == ESTALE);
    assert(kl_cookie_give(5, &cookie, (int[]){1}, 1) == ESTALE && of_task[1] == 1);
    assert(kl_cookie_give(KL_NO_COOKIE, &cookie, (int[]){1}, 1) == 0 && cookie == 0);

    kl_cookies_of((int[]){1, 2, GONE}, 3, seen, errors);
    assert(seen[0] == 0 && seen[1] == 1 && !errors[0] && !errors[1] && errors[2] == ESRCH);
    assert(own == 0);
}
