"""One object that another's admission policy will not let us write holds up no other."""

import pytest

from lab.cluster import fleet
from tests.role.test_descheduling import DIRECT, bare, configured, says
from tests.role.test_gangs import members, settles
from tests.role.test_quotas import add, quota, shows
from tests.support.faults.vetoes import FROZEN, WORDS, freezing
from tests.support.placing import reservation
from tests.support.role import PATIENT_S
from tests.support.waiting import becomes


@pytest.fixture
def logged(cluster):
    """Waits until the log names a subject with the policy's words, and says how often."""

    def count(subject):
        return sum(subject in line and WORDS in line for line in cluster.replica.log().splitlines())

    return lambda subject: becomes(lambda: count(subject), 1, PATIENT_S)


def job(pod, labels=None):
    about = {"apiVersion": "scheduling.koordinator.sh/v1alpha1", "kind": "PodMigrationJob"}
    spec = {"podRef": {"namespace": "default", "name": pod}}
    return about | {"metadata": {"name": pod, "labels": labels or {}}, "spec": spec}


@configured(DIRECT | {"evictAllBarePods": True, "maxMigratingGlobally": 1})
def test_migrations_go_on_and_the_refused_one_follows_once_it_may(cluster, logged):
    cluster.add_nodes(a=(8, 0))
    bare(cluster, "first", "second")
    with freezing(cluster.api):
        cluster.create(job("first", FROZEN))
        logged("PodMigrationJob first")
        cluster.create(job("second"))
        says(cluster, "second", "Succeeded")
        assert cluster.running() == {"first"}
    says(cluster, "first", "Succeeded")


def test_gangs_quotas_and_reservations_go_on(cluster, logged):
    cluster.add_nodes(a=(32, 0))
    with freezing(cluster.api):
        cluster.create(fleet.pod_group("held", minMember=1), *members("held", 1, labels=FROZEN))
        cluster.create(quota("cold", 1, 8, FROZEN), reservation("iced", {"cpu": 1}, FROZEN))
        for subject in ("default/held0", "ElasticQuota cold", "Reservation iced"):
            logged(subject)
        cluster.create(fleet.pod_group("job", minMember=2), *members("job", 2), quota("team", 2, 8))
        add(cluster, "team", 1)
        cluster.reserve(reservation("good", {"cpu": 1}))
        shows(cluster, team=(2, 2, 2))
        settles(cluster, held=0, job=2)
    settles(cluster, held=1)
    cluster.reservation("iced", '"phase": "Available"')
