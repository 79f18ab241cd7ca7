# Any flag of `koordlet run --help` can be a key here. Restart the daemon after a change.
slo-file: /etc/koordlet/slo.yaml
hami-lock-dir: /var/lib/koordlet/vgpulock  # the unit has a /tmp of its own
