"""The opt-in cluster role. `placing` and `admission` decide; the files here talk to Kubernetes."""
