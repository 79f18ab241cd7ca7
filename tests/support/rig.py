"""The writer on a fake machine, with a clock that the test moves."""

from contextlib import nullcontext

from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.host.files import HostRoots
from koordlet.host.kernel import Kernel
from koordlet.node.apply.journal import Header, Journal
from koordlet.node.apply.writer import Writer
from koordlet.node.plan import node_plans, planner
from tests.support.fakes.fake_cgroups import FakeCgroups
from tests.support.fakes.fake_clock import FakeClock
from tests.support.fakes.fake_cookies import FakeCookies
from tests.support.model import a_node


class Rig:
    """It also stands in for systemd."""

    def __init__(self, home, version=2):
        self.home = home
        self.clock = FakeClock()
        self.properties = []
        self.cgroups = FakeCgroups(home / "cgroup", version)
        roots = HostRoots(
            home / "proc", home / "sys", home / "dev", home / "resctrl", home / "terway"
        )
        self.kernel = Kernel(self.cgroups, roots, self)
        self.kernel.tasks.own_pid = -1  # or an invented task could happen to be pytest itself
        self.kernel.cookies = self.cookies = FakeCookies()
        self.writer = None
        self.restart()

    def restart(self, *, with_journal=True):
        if self.writer:
            self.writer.journal.close()
        if not with_journal:
            (self.home / "journal").unlink()
        journal = Journal(self.home / "journal", Header(boot_id="boot"))
        self.writer = Writer(self.kernel, journal, DaemonMetrics(), self.clock)

    def set_property(self, unit, name, value, key=""):
        self.properties.append((unit, name, value))

    def together(self):
        return nullcontext()

    def node(self, policy="", **more):
        return a_node(policy, cgroup_version=self.cgroups.version, **more)

    def apply(self, plan):
        for group in plan.groups:
            self.cgroups.make(group.cgroup or "/")
        self.writer.converge(plan)
        return plan

    def converge(self, pod, policy="", **more):
        return self.apply(planner.plan_pod(pod, self.node(policy, **more)))

    def converge_all(self, node, pods=()):
        """As the daemon does when the policy changes."""
        for owner in node_plans.owners(node):
            self.apply(node_plans.plan_for(owner, node, pods))
        for pod in pods:
            self.apply(planner.plan_pod(pod, node))

    def problems(self, plan):
        found = ((setting, reading) for _, setting, reading in self.writer.read_back(plan))
        return [text for s, reading in found if (text := s.withheld or reading.problem)]
