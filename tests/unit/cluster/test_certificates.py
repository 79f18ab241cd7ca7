"""The certificates that the extender and the webhooks serve with."""

from datetime import UTC, datetime, timedelta

from koordlet.cluster import certificates


def test_certificates_are_renewed_only_as_far_as_they_must_be():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    hosts = ["a.svc", "127.0.0.1"]
    first = certificates.renewed({}, hosts, now)

    def changed(files, hosts, days=0):
        new = certificates.renewed(files, hosts, now + timedelta(days))
        assert certificates.renewed(new, hosts[:1], now + timedelta(days)) == new
        return {name.partition(".")[0] for name in new if new[name] != first[name]}

    assert changed(first, hosts, 200) == set()
    assert changed(first, hosts, 300) == {"tls", "client"}
    assert changed(first, hosts, 3600) == {"ca", "tls", "client"}
    assert changed(first, ["b.svc"]) == {"tls"}
    assert changed(first | {"client.key": first["tls.key"]}, hosts) == {"client"}
    assert changed(first | {"ca.crt": b"junk"}, hosts) == {"ca", "tls", "client"}
