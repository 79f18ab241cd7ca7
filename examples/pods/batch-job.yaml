# A job on idle capacity. The stock scheduler places it where koordlet offers Batch resources.
apiVersion: batch/v1
kind: Job
metadata:
  name: on-idle-capacity
spec:
  template:
    metadata:
      labels:
        koordinator.sh/qosClass: BE
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sh, -c, "head -c 1000000000 /dev/zero | sha256sum"]
          resources:
            limits:
              kubernetes.io/batch-cpu: "500" # millicores
              kubernetes.io/batch-memory: 64Mi
