# A host with systemd services and no container runtime.
#   cp examples/host-services.yaml /etc/koordlet/slo.yaml
#   koordlet explain web
apiVersion: slo.koordinator.sh/v1alpha1
kind: NodeSLO
spec:
  hostApplications:
    - name: web
      qos: LS
      unit: web.service
      strategy:
        memoryRequest: 256Mi
        oomScoreAdj: -500
    - name: backup
      qos: BE
      unit: backup.service
  resourceUsedThresholdWithBE:
    enable: true
    cpuSuppressPolicy: cfsQuota
    cpuSuppressThresholdPercent: 65  # the backup gets what the rest leave of this
  resourceQOSStrategy:
    lsClass:
      memoryQOS: {enable: true, minLimitPercent: 100}
    beClass:
      blkioQOS:
        enable: true
        blocks:
          - {name: /dev/vdb, type: device, ioCfg: {readBPS: 4194304}}
