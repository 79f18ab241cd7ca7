"""Invented machines, as sysfs trees."""


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def write_cpus(sys_root, *, nodes=2, cores=2, threads=2, memory_gib=8):
    """One socket a NUMA node. Sibling threads have consecutive ids."""
    system = sys_root / "devices/system"
    per_node = cores * threads
    put(system / "cpu/online", f"0-{nodes * per_node - 1}")
    for node in range(nodes):
        directory = system / f"node/node{node}"
        put(directory / "cpulist", f"{node * per_node}-{(node + 1) * per_node - 1}")
        put(directory / "meminfo", f"Node {node} MemTotal: {memory_gib << 20} kB")
    for cpu in range(nodes * per_node):
        directory = system / f"cpu/cpu{cpu}/topology"
        first = cpu - cpu % threads
        put(directory / "thread_siblings_list", f"{first}-{first + threads - 1}")
        put(directory / "physical_package_id", cpu // per_node)
    return sys_root


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def write_pci(sys_root, way, node=0):
    """`way` leads from a root complex to a function, as "pci0000:00/0000:00:01.0/0000:01:00.0"."""
    directory = sys_root / "devices" / way
    put(directory / "numa_node", node)
    link(sys_root / "bus/pci/devices" / directory.name, directory)
    return directory


def write_rdma(sys_root, function, name, verbs, state="4: ACTIVE"):
    """An RDMA device on a PCI function, with the file uverbs<verbs>."""
    put(function / f"infiniband/{name}/ports/1/state", state)
    link(sys_root / "class/infiniband" / name, function / "infiniband" / name)
    put(function / f"infiniband_verbs/uverbs{verbs}/dev", f"231:{192 + verbs}")
    put(sys_root / "class/misc/rdma_cm/dev", "10:58")


def write_vf(sys_root, function, number, name, verbs):
    vf = write_pci(
        sys_root, function.with_suffix(f".{number + 1}").relative_to(sys_root / "devices")
    )
    link(function / f"virtfn{number}", vf)
    link(vf / "physfn", function)
    write_rdma(sys_root, vf, name, verbs)
