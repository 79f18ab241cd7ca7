# Generated from the chart by `make manifests`. Put a node's name for THE-NODE.
---
# Source: koordlet/templates/reset.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: koordlet-reset-THE-NODE-d0e807
  namespace: koordinator-system
  labels:
    app.kubernetes.io/name: koordlet
    app.kubernetes.io/instance: koordlet
spec:
  backoffLimit: 10 # it is refused for as long as the daemon is still stopping
  template:
    metadata:
      labels:
        app.kubernetes.io/name: koordlet
        app.kubernetes.io/instance: koordlet
        app.kubernetes.io/component: reset
    spec:
      serviceAccountName: koordlet
      hostNetwork: true
      hostPID: true
      priorityClassName: "system-node-critical"
      terminationGracePeriodSeconds: 10
      tolerations:
        - operator: Exists
      volumes:
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: run, hostPath: {path: /run}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet"}}
        - {name: state, hostPath: {path: "/var/lib/koordlet", type: DirectoryOrCreate}}
      nodeName: "THE-NODE"
      restartPolicy: OnFailure
      containers:
        -
          name: koordlet
          image: "koordlet:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: KOORDLET_ADDR, value: ":9316"}
            - {name: KOORDLET_EVICT_REFUSED, value: "false"}
            - {name: KOORDLET_NAMESPACE, value: "koordinator-system"}
            - {name: KOORDLET_TRUSTED_NAMESPACES, value: "kube-system,koordinator-system"}
            - {name: KOORDLET_XPU_DEVICE_INFOS_DIR, value: "/host-run/koordlet/xpu-device-infos"}
          # NVML opens every GPU, and the host's driver and the kubelet's files are reached through /proc.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 128Mi
          volumeMounts:
            - {name: cgroup, mountPath: /host-cgroup}
            - {name: sys, mountPath: /host-sys, mountPropagation: HostToContainer}
            - {name: run, mountPath: /host-run, readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /dev, mountPropagation: HostToContainer}
            - {name: kubelet, mountPath: /var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/koordlet}
          args: [reset]
