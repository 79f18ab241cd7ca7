"""Core-scheduling cookies, through native/cookies.c."""

import errno
import os
from collections.abc import Sequence

from koordlet.host._native import ffi, lib

NEW = lib.KL_NEW_COOKIE
NONE = lib.KL_NO_COOKIE
_OBSTACLES = {
    errno.EINVAL: "the kernel has no core scheduling (CONFIG_SCHED_CORE)",
    errno.ENODEV: "no core has a second thread, so the kernel gives no cookies",
}


class Cookies:
    def obstacle(self) -> str:
        error = lib.kl_cookie_probe()
        return _OBSTACLES.get(error) or (f"prctl: {os.strerror(error)}" if error else "")

    def of(self, tids: Sequence[int]) -> dict[int, int]:
        """Return each task's cookie. Tasks that have ended are left out. Raises OSError."""
        cookies = ffi.new("uint64_t[]", len(tids))
        errors = ffi.new("int[]", len(tids))
        lib.kl_cookies_of(tids, len(tids), cookies, errors)
        for error in set(errors) - {0, errno.ESRCH}:
            raise OSError(error, os.strerror(error))
        return {tid: cookies[n] for n, tid in enumerate(tids) if not errors[n]}

    def give(self, donor: int, cookie: int, tids: Sequence[int]) -> int | None:
        """Copy the donor's cookie to tasks and return it, or None if the donor no longer has it.

        Raises OSError.
        """
        given = ffi.new("uint64_t *", cookie)
        if (error := lib.kl_cookie_give(donor, given, tids, len(tids))) not in (0, errno.ESTALE):
            raise OSError(error, os.strerror(error))
        return None if error else int(given[0])
