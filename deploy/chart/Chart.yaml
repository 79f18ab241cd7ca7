apiVersion: v2
name: koordlet
description: Lets latency-sensitive services and batch jobs share each node safely
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
