# The meaning of each key in docs/reference/policy.md, in Markdown. Links are relative to that page.
# `make docs` fails if a key here is not in the code, or if a key in the code is not here.

colocation-config:
  enable: Offer Batch and Mid resources. The chart sets it to `true`.
  metricAggregateDurationSeconds: The window over which a node averages the use that it reports.
  metricReportIntervalSeconds: The time between a node's reports of its use.
  metricAggregatePolicy.durations: The windows for which the NodeMetric has percentiles.
  metricMemoryCollectPolicy: "[What counts as memory in use](node/collectors.md#memory). `--memory-policy` overrides it."
  cpuReclaimThresholdPercent: The percentage of the node's CPU that services, the system and Batch pods may fill together.
  protectedCPUReclaimThresholdPercent: Takes the place of `cpuReclaimThresholdPercent` on a node whose CPU is [protected](node/protection.md), unless that key is given. The chart sets it to 90.
  cpuCalculatePolicy: How Prod and Mid pods count against Batch CPU. `request` is only for memory, and acts as `usage` here.
  memoryReclaimThresholdPercent: The percentage of the node's memory that services, the system and Batch pods may fill together.
  memoryCalculatePolicy: How Prod and Mid pods count against Batch memory.
  degradeTimeMinutes: Batch and Mid resources are withdrawn after this long without samples.
  updateTimeThresholdSeconds: How long a small change in the offer waits before it is published.
  resourceDiffThreshold: A change in the offer by more than this fraction is published at once.
  midReclaimMode: "`dynamic`, the default, derives Mid resources from predicted peaks. `static` offers a fixed share."
  midCPUThresholdPercent: The cap on the reclaimable CPU that is offered as Mid, as a percentage of the node's.
  midMemoryThresholdPercent: The cap on the reclaimable memory that is offered as Mid, as a percentage of the node's.
  midUnallocatedPercent: The percentage of what Prod pods have not requested that is added to Mid resources.
  midStaticCPUReservedPercent: In `static` mode, the percentage of the node's CPU that is offered as Mid.
  midStaticMemoryReservedPercent: In `static` mode, the percentage of the node's memory that is offered as Mid.
  batchCPUThresholdPercent: The cap on Batch CPU, as a percentage of the node's CPU.
  batchMemoryThresholdPercent: The cap on Batch memory, as a percentage of the node's memory.

cpu-normalization-config:
  enable: Turn CPU normalization on. The Node label `node.koordinator.sh/cpu-normalization-enabled` overrides it.
  defaultRatio: The ratio of a node for which `ratioModel` has none. Without it, that ratio is 1.
  ratioModel.NAME.baseRatio: The ratio of the CPU model `NAME`, with neither hyper-threading nor turbo.
  ratioModel.NAME.hyperThreadEnabledRatio: The ratio of the CPU model `NAME`, with hyper-threading and without turbo.
  ratioModel.NAME.turboEnabledRatio: The ratio of the CPU model `NAME`, with turbo and without hyper-threading.
  ratioModel.NAME.hyperThreadTurboEnabledRatio: The ratio of the CPU model `NAME`, with both hyper-threading and turbo.

resource-amplification-config:
  enable: Turn amplification on.
  resourceAmplificationRatio: 'The factor by which a node''s allocatable `cpu` or `memory` grows, such as `{"cpu": 1.5}`.'

resource-threshold-config:
  enable: Turn CPU suppression on, and allow the eviction gates that are switched on to evict.
  cpuSuppressThresholdPercent: Best-effort work gets this percentage of the node's CPU, less what all other work uses.
  cpuSuppressMinPercent: The percentage of the node's CPU that best-effort work always keeps.
  cpuSuppressPolicy: Whether best-effort work is suppressed with a cpuset or with a quota.
  cpuSuppressWaitPercent: Let best-effort work fill the node while no service [waits for a CPU](node/cpu.md#steering-by-wait) more than this percentage of the time.
  memoryEvictThresholdPercent: "`BEMemoryEvict` and `MemoryEvict` start when the node uses this percentage of its memory."
  memoryEvictLowerPercent: "`BEMemoryEvict` and `MemoryEvict` stop at this percentage. By default it is 2 below their threshold."
  memoryAllocatableEvictThresholdPercent: "`MemoryAllocatableEvict` starts when requests for Batch or Mid memory exceed this percentage of the Node's."
  memoryAllocatableEvictLowerPercent: "`MemoryAllocatableEvict` stops at this percentage. By default it is 2 below its threshold."
  cpuEvictBESatisfactionUpperPercent: "`BECPUEvict` stops when Batch pods may use this percentage of their requests."
  cpuEvictBESatisfactionLowerPercent: "`BECPUEvict` starts when Batch pods may use no more than this percentage of their requests."
  cpuEvictBEUsageThresholdPercent: "`BECPUEvict` acts only while Batch pods use this percentage of what they may use."
  cpuEvictTimeWindowSeconds: The window over which the CPU eviction rules take their mean. By default it is 2.
  cpuEvictThresholdPercent: "`CPUEvict` starts when the node uses this percentage of its CPU."
  cpuEvictLowerPercent: "`CPUEvict` stops at this percentage. By default it is 2 below its threshold."
  cpuAllocatableEvictThresholdPercent: "`CPUAllocatableEvict` starts when requests for Batch or Mid CPU exceed this percentage of the Node's."
  cpuAllocatableEvictLowerPercent: "`CPUAllocatableEvict` stops at this percentage. By default it is 2 below its threshold."
  cpuEvictPolicy: "What Batch pods may use, for `BECPUEvict`: their suppressed share, or the Node's allocatable `kubernetes.io/batch-cpu`."
  evictEnabledPriorityThreshold: The highest pod priority that `MemoryEvict` and `CPUEvict` may evict. Without it they evict nothing.
  allocatableEvictPriorityThreshold: The highest pod priority that `CPUAllocatableEvict` and `MemoryAllocatableEvict` may evict. Without it they evict nothing.
  cpuPressureEvictPercent: "`PressureEvict` starts when a service stalls on the CPU for this percentage of the time."
  memoryPressureEvictPercent: "`PressureEvict` starts when a service stalls on memory for this percentage of the time."
  ioPressureEvictPercent: "`PressureEvict` starts when a service stalls on I/O for this percentage of the time."
  pressureEvictWindowSeconds: How long pressure must last before `PressureEvict` evicts a pod.

resource-qos-config:
  policies.cpuPolicy: Whether classes are kept apart by [group identity](node/cpu.md#group-identity) or by [core scheduling](node/cpu.md#core-scheduling).
  policies.netQOSPolicy: Whether koordlet shapes traffic itself with `tc`, which is the default, or leaves that to [Terway](node/network.md#terway).
  lsrClass: The [settings](#the-settings-of-a-class) of LSR and LSE pods.
  lsClass: The [settings](#the-settings-of-a-class) of LS pods.
  beClass: The [settings](#the-settings-of-a-class) of BE pods.
  systemClass: The [settings](#the-settings-of-a-class) of SYSTEM pods.
  cgroupRoot: The `blkioQOS` of the root cgroup, which configures the kernel's I/O cost controller.

resource-qos-config/class:
  cpuQOS.enable: Apply the class's `cpuQOS`.
  cpuQOS.groupIdentity: The class's CPU priority, as a [group identity](node/cpu.md#group-identity).
  cpuQOS.schedIdle: For `beClass`, 1 sets `cpu.idle` [where that is safe](node/classes.md#best-effort-priority).
  cpuQOS.coreExpeller: Under core scheduling, keep the class apart from other classes' pods in the same group.
  memoryQOS.enable: Apply the class's [`memoryQOS`](node/memory.md).
  memoryQOS.minLimitPercent: The percentage of the memory request that is never reclaimed (`memory.min`).
  memoryQOS.lowLimitPercent: The percentage of the memory request that is reclaimed last (`memory.low`).
  memoryQOS.throttlingPercent: Where `memory.high` lies, as a percentage of the way from a container's request to its limit.
  memoryQOS.wmarkRatio: Sets `memory.wmark_ratio` on the Anolis kernel, where the default is 95.
  memoryQOS.wmarkScalePermill: Sets `memory.wmark_scale_factor` on the Anolis kernel, where the default is 20.
  memoryQOS.wmarkMinAdj: Sets `memory.wmark_min_adj` on the Anolis kernel, where the default is -25 for services and 50 for BE.
  memoryQOS.priorityEnable: Sets `memory.use_priority_oom` on the Anolis kernel.
  memoryQOS.priority: Sets `memory.priority` on the Anolis kernel.
  memoryQOS.oomKillGroup: Sets `memory.oom.group` on the pod and its containers.
  memoryQOS.pageCacheEnable: Limit the page cache, on the Anolis kernel.
  memoryQOS.pageCacheLimitPercent: The page cache limit as a percentage of the memory limit, on the Anolis kernel.
  memoryQOS.pageCacheLimitSize: The page cache limit in bytes, on the Anolis kernel. It overrides `pageCacheLimitPercent`.
  memoryQOS.pageCacheReclaimSync: Sets `memory.pagecache_limit.sync` on the Anolis kernel.
  memoryQOS.coldReclaimEnable: "[Reclaim the class's cold memory](node/memory.md#reclaiming-cold-memory)."
  blkioQOS.enable: Apply the class's [`blkioQOS`](node/cache-and-disk.md#block-io).
  blkioQOS.blocks[].name: The disk, volume group or pod volume that the entry is for. `"*"` means every disk.
  blkioQOS.blocks[].type: What kind of thing the entry's `name` is.
  blkioQOS.blocks[].ioCfg.readIOPS: The limit on reads a second. 0 is no limit.
  blkioQOS.blocks[].ioCfg.writeIOPS: The limit on writes a second. 0 is no limit.
  blkioQOS.blocks[].ioCfg.readBPS: The limit on bytes read a second. 0 is no limit.
  blkioQOS.blocks[].ioCfg.writeBPS: The limit on bytes written a second. 0 is no limit.
  blkioQOS.blocks[].ioCfg.ioWeightPercent: The weight on a saturated disk, where other work has 100.
  blkioQOS.blocks[].ioCfg.readLatency: In `cgroupRoot`, the read latency in microseconds above which the disk counts as saturated. By default it is 3000.
  blkioQOS.blocks[].ioCfg.writeLatency: In `cgroupRoot`, the write latency in microseconds above which the disk counts as saturated. By default it is 3000.
  blkioQOS.blocks[].ioCfg.readLatencyPercent: In `cgroupRoot`, the percentile of reads that `readLatency` applies to. By default it is 95.
  blkioQOS.blocks[].ioCfg.writeLatencyPercent: In `cgroupRoot`, the percentile of writes that `writeLatency` applies to. By default it is 95.
  blkioQOS.blocks[].ioCfg.enableUserModel: In `cgroupRoot`, describe the disk with the `model` keys instead of the kernel's guess.
  blkioQOS.blocks[].ioCfg.modelReadBPS: In `cgroupRoot`, the bytes that the disk can read a second.
  blkioQOS.blocks[].ioCfg.modelWriteBPS: In `cgroupRoot`, the bytes that the disk can write a second.
  blkioQOS.blocks[].ioCfg.modelReadSeqIOPS: In `cgroupRoot`, the sequential reads that the disk can do a second.
  blkioQOS.blocks[].ioCfg.modelWriteSeqIOPS: In `cgroupRoot`, the sequential writes that the disk can do a second.
  blkioQOS.blocks[].ioCfg.modelReadRandIOPS: In `cgroupRoot`, the random reads that the disk can do a second.
  blkioQOS.blocks[].ioCfg.modelWriteRandIOPS: In `cgroupRoot`, the random writes that the disk can do a second.
  resctrlQOS.enable: Put the class into a [resctrl group](node/cache-and-disk.md#resctrl).
  resctrlQOS.catRangeStartPercent: The start of the range of last-level cache ways that the class may fill.
  resctrlQOS.catRangeEndPercent: The end of the range of last-level cache ways that the class may fill.
  resctrlQOS.mbaPercent: The class's share of memory bandwidth.
  networkQOS.enable: Give the class a [network class](node/network.md#classes).
  networkQOS.ingressRequest: The incoming bandwidth that the class is guaranteed. By default it is 0.
  networkQOS.ingressLimit: The most incoming bandwidth that the class may use. By default it is 100%.
  networkQOS.egressRequest: The outgoing bandwidth that the class is guaranteed. By default it is 0.
  networkQOS.egressLimit: The most outgoing bandwidth that the class may use. By default it is 100%.

cpu-burst-config:
  policy: "Which kind of burst is on: the kernel's (`cpuBurstOnly`), a raised quota (`cfsQuotaBurstOnly`), or both (`auto`)."
  cpuBurstPercent: The unused quota that a container may save up, as a percentage of its limit. A mainline kernel allows 100 at most.
  cfsQuotaBurstPercent: The ceiling to which a throttled container's quota is raised, as a percentage of its limit.
  cfsQuotaBurstPeriodSeconds: How long a container may stay at its quota ceiling. -1 is for ever.
  sharePoolThresholdPercent: Raised quotas shrink while the shared CPU pool is this busy.

system-config:
  minFreeKbytesFactor: Sets `vm.min_free_kbytes`, in ten-thousandths of the node's memory.
  watermarkScaleFactor: Sets `vm.watermark_scale_factor`.
  memcgReapBackGround: Sets `/sys/kernel/mm/memcg_reaper/reap_background` on the Anolis kernel.
  schedGroupIdentityEnabled: Sets `kernel.sched_group_identity_enabled` on the Anolis kernel.
  schedIdleSaverWmark: Sets `kernel.sched_idle_saver_wmark` on the Anolis kernel.
  schedFeatures: Turns the kernel scheduler's features on or off in debugfs, by name.
  pageCacheLimitEnabled: Sets `/sys/kernel/mm/pagecache_limit/enabled` on the Anolis kernel.
  totalNetworkBandwidth: The bandwidth that [network classes](node/network.md#classes) divide. By default it is the NIC's speed.

host-application-config:
  name: The application's name in `explain`, `top` and metrics. It must be given, and be unique.
  priority: The application's priority class.
  qos: The application's QoS class. By default it is `LS`.
  cgroupPath.base: The cgroup from which the application's path starts.
  cgroupPath.parentDir: The directory below `base` that holds the application's cgroup.
  cgroupPath.relativePath: The application's cgroup, below `parentDir`.
  unit: The application's systemd service, scope or slice, in place of `cgroupPath`.
  strategy.cpuQOS: The application's own `cpuQOS`, with the keys that [a class](#the-settings-of-a-class) has.
  strategy.coreSchedGroupID: The application's [core-scheduling](node/cpu.md#core-scheduling) group.
  strategy.coreSchedPolicy: "`exclusive` gives the application a core-scheduling group of its own, and `none` gives it no cookie."
  strategy.memoryQOS: The application's own `memoryQOS`, with the keys that [a pod's annotation](node/memory.md) has.
  strategy.cpuLimit: The application's CPU limit.
  strategy.memoryRequest: The application's memory request, which memory protection and guarantees go by.
  strategy.memoryLimit: The application's memory limit.
  strategy.oomScoreAdj: The OOM score of the application's processes.
  strategy.resctrl: The application's own cache and bandwidth shares, with the keys that [a pod's annotation](node/cache-and-disk.md#resctrl) has.
  strategy.blkioQOS: The application's own `blkioQOS`, with the keys that [a class](#the-settings-of-a-class) has.
