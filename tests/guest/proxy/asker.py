"""A chained CNI plugin that asks what Multus asks, and notes the answer."""

import json
import os
import sys
from pathlib import Path

from koordlet.runtimeproxy.protocols import kubelet_pb2 as kubelet
from lab.cri import Cri
from tests.support.fakes.fake_grpc import call

if __name__ == "__main__":
    socket = "/run/koordlet/pod-resources/kubelet.sock"
    answer = call(socket, "/v1.PodResourcesLister/List", kind=kubelet.Pods)
    ids = {p.name: [i for one in p.containers[0].devices for i in one.ids] for p in answer.pods}
    sandboxes = Cri(Path("/run/containerd/containerd.sock"))("ListPodSandbox").items
    own_id = os.environ["CNI_CONTAINERID"]
    Path("/run/asked").write_text(json.dumps([ids, any(one.id == own_id for one in sandboxes)]))
    json.dump(json.load(sys.stdin)["prevResult"], sys.stdout)
