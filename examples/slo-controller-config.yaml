# One file for a fleet: each node takes the first entry that selects its labels.
apiVersion: v1
kind: ConfigMap
metadata:
  name: slo-controller-config
  namespace: koordinator-system
data:
  resource-qos-config: |
    {
      "clusterStrategy": {"beClass": {"cpuQOS": {"enable": true, "schedIdle": 0}}},
      "nodeStrategies": [
        {
          "name": "frontends",
          "nodeSelector": {"matchLabels": {"pool": "frontend"}},
          "beClass": {"cpuQOS": {"schedIdle": 1}}
        }
      ]
    }
---
apiVersion: v1
kind: Node
metadata:
  labels:
    pool: frontend
