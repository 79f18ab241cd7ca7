"""Core scheduling, for machines that lack it. The guest has the real thing."""

from koordlet.host import cookies


class FakeCookies:
    def __init__(self):
        self.of_thread = {}
        self.made = 0

    def obstacle(self):
        return ""

    def of(self, tids):
        return {tid: self.of_thread.get(tid, 0) for tid in tids}

    def give(self, donor, cookie, tids):
        if donor == cookies.NEW:
            self.made += 1
            cookie = 0x1000 + self.made
        elif donor == cookies.NONE:
            cookie = 0
        elif self.of_thread.get(donor) != cookie:
            return None
        self.of_thread.update(dict.fromkeys(tids, cookie))
        return cookie
