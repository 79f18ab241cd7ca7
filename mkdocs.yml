# `make docs` builds the site in build/site. `.venv/bin/mkdocs serve` shows it as you edit.
site_name: koordlet
site_description: Lets latency-sensitive services and batch jobs share a Linux node safely
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [lab/manual/site.py]
watch: [README.md, CHANGELOG.md]
plugins: [search]
extra_css: [site.css]

theme:
  name: readthedocs
  highlightjs: false # it would be loaded from another site
  navigation_depth: 3

markdown_extensions:
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Start here:
      - start/concepts.md
      - start/cluster.md
      - start/bare-host.md
      - start/gpu-team.md
  - "Tasks: run koordlet":
      - tasks/install-on-kubernetes.md
      - tasks/install-on-a-host.md
      - tasks/run-without-nri.md
      - tasks/enable-the-cluster-role.md
      - tasks/monitor.md
      - tasks/find-who-slowed-a-service.md
      - tasks/troubleshoot.md
      - tasks/upgrade.md
      - tasks/uninstall.md
      - tasks/migrate-from-koordinator.md
      - tasks/shell-completion.md
  - "Tasks: run workloads":
      - tasks/run-batch-work.md
      - tasks/plan.md
      - tasks/manage-gpus.md
      - tasks/use-dra.md
      - tasks/use-rdma-with-multus.md
      - tasks/share-with-quotas.md
      - tasks/rebalance-nodes.md
      - tasks/share-with-yarn.md
  - Reference:
      - reference/commands.md
      - reference/flags.md
      - reference/chart-values.md
      - reference/policy.md
      - reference/metrics.md
      - reference/features.md
      - reference/failures.md
      - reference/security.md
      - reference/formats.md
      - reference/performance.md
  - "Reference: on a node":
      - reference/node/classes.md
      - reference/node/protection.md
      - reference/node/attribution.md
      - reference/node/cpu.md
      - reference/node/memory.md
      - reference/node/cache-and-disk.md
      - reference/node/network.md
      - reference/node/eviction.md
      - reference/node/host-applications.md
      - reference/node/allocation.md
      - reference/node/devices.md
      - reference/node/dra.md
      - reference/node/collectors.md
      - reference/node/runtimes.md
  - "Reference: in a cluster":
      - reference/cluster/kubernetes.md
      - reference/cluster/batch-and-mid.md
      - reference/cluster/cluster-role.md
      - reference/cluster/gpu-packing.md
      - reference/cluster/queue.md
      - reference/cluster/reservations.md
      - reference/cluster/quotas.md
      - reference/cluster/gangs.md
      - reference/cluster/descheduling.md
      - reference/cluster/webhooks.md
  - Development:
      - development/architecture.md
      - development/contributing.md
      - development/extending.md
      - development/manual.md
      - development/releasing.md
      - changelog.md
