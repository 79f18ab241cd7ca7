"""A small CRI client, to play the kubelet with."""

import time
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from koordlet.control.sockets import socket_problem


class CriError(OSError):
    """The runtime refused a call, or is not there."""


# Only the fields the lab uses, each as name:type:number. "*" marks a list and "map" a
# string-to-string map. Enums are declared as the integers they are on the wire.
_MESSAGES = {
    "Empty": "",
    "Id": "id:string:1 verbose:bool:2",
    "Version": "runtime_name:string:2 runtime_version:string:3",
    "Resources": "cpu_period:int64:1 cpu_quota:int64:2 cpu_shares:int64:3 memory_limit:int64:4"
    " oom_score_adj:int64:5 cpuset_cpus:string:6 cpuset_mems:string:7"
    " memory_swap_limit:int64:10",
    "Namespaces": "network:int32:1 pid:int32:2 ipc:int32:3",
    "PodName": "name:string:1 uid:string:2 namespace:string:3",
    "PodSecurity": "namespaces:Namespaces:1 privileged:bool:6",
    "PodLinux": "cgroup_parent:string:1 security:PodSecurity:2 resources:Resources:5",
    "Dns": "servers:*string:1",
    "Pod": "metadata:PodName:1 hostname:string:2 log_directory:string:3 dns:Dns:4"
    " labels:map:6 annotations:map:7 linux:PodLinux:8",
    "RunPod": "config:Pod:1",
    "PodNetwork": "ip:string:1",
    "PodState": "state:int32:3 network:PodNetwork:5",
    "PodStatus": "status:PodState:1 info:map:2",
    "Ids": "items:*Id:1",
    "Name": "name:string:1",
    "Env": "key:string:1 value:string:2",
    "ContainerSecurity": "privileged:bool:2 namespaces:Namespaces:3",
    "ContainerLinux": "resources:Resources:1 security:ContainerSecurity:2",
    "Container": "metadata:Name:1 image:Name:2 command:*string:3 envs:*Env:6 labels:map:9"
    " annotations:map:10 log_path:string:11 linux:ContainerLinux:15 cdi_devices:*Name:17",
    "Create": "pod_id:string:1 config:Container:2 pod:Pod:3",
    "Stop": "id:string:1 timeout:int64:2",
    "Update": "id:string:1 resources:Resources:2",
    "ContainerState": "state:int32:3 exit_code:int32:7 reason:string:10",
    "ContainerStatus": "status:ContainerState:1 info:map:2",
    "Exec": "id:string:1 command:*string:2 timeout:int64:3",
    "ExecResult": "stdout:bytes:1 stderr:bytes:2 exit_code:int32:3",
    "ImageQuery": "image:Name:1",
    "ImageStatus": "image:Name:1",
}
_METHODS = {
    "Version": ("Empty", "Version"),
    "RunPodSandbox": ("RunPod", "Id"),
    "PodSandboxStatus": ("Id", "PodStatus"),
    "ListPodSandbox": ("Empty", "Ids"),
    "StopPodSandbox": ("Id", "Empty"),
    "RemovePodSandbox": ("Id", "Empty"),
    "CreateContainer": ("Create", "Id"),
    "StartContainer": ("Id", "Empty"),
    "UpdateContainerResources": ("Update", "Empty"),
    "ContainerStatus": ("Id", "ContainerStatus"),
    "ExecSync": ("Exec", "ExecResult"),
    "StopContainer": ("Stop", "Empty"),
    "RemoveContainer": ("Id", "Empty"),
    "ImageStatus": ("ImageQuery", "ImageStatus"),
}


def _message_classes() -> dict[str, Any]:
    kinds: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="lab.proto", package="lab", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, kind, number in (spec.split(":") for spec in fields.split()):
            if kind == "map":
                entry = message.nested_type.add(name=f"{field_name.title()}Entry")
                entry.options.map_entry = True
                entry.field.add(name="key", number=1, type=kinds.TYPE_STRING)
                entry.field.add(name="value", number=2, type=kinds.TYPE_STRING)
                kind = f"*{name}.{entry.name}"
            field = message.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL
            kind = kind.lstrip("*")
            if kind.islower():
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            else:
                field.type = kinds.TYPE_MESSAGE
                field.type_name = f".lab.{kind}"
    # A private pool, so these never clash with the descriptors of the code under test.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    find = pool.FindMessageTypeByName
    return {name: message_factory.GetMessageClass(find(f"lab.{name}")) for name in _MESSAGES}


_CLASSES = _message_classes()


class Cri:
    """A CRI v1 client: `cri("StartContainer", id=...)`. Nested messages are dicts."""

    def __init__(self, socket: Path, fallback: "Cri | None" = None) -> None:
        """`fallback` takes the calls while nothing listens on `socket`."""
        self._socket = socket
        self._fallback = fallback
        self.seconds: dict[str, float] = {}  # How long the latest call of each method took.
        self._channel = grpc.insecure_channel(
            f"unix:{socket}",
            options=[  # Notice a restarted runtime at once instead of backing off.
                ("grpc.initial_reconnect_backoff_ms", 100),
                ("grpc.max_reconnect_backoff_ms", 100),
                ("grpc.enable_http_proxy", 0),
            ],
        )

    def __call__(self, method: str, /, **fields: Any) -> Any:
        if self._fallback and socket_problem(self._socket):
            return self._fallback(method, **fields)
        request, response = (_CLASSES[name] for name in _METHODS[method])
        service = "ImageService" if method == "ImageStatus" else "RuntimeService"
        call = self._channel.unary_unary(
            f"/runtime.v1.{service}/{method}", request.SerializeToString, response.FromString
        )
        started = time.perf_counter()
        try:
            return call(request(**fields), timeout=120, wait_for_ready=bool(self._fallback))
        except grpc.RpcError as error:
            raise CriError(f"{method}: {error.details()}") from None
        finally:
            self.seconds[method] = time.perf_counter() - started

    def close(self) -> None:
        self._channel.close()
