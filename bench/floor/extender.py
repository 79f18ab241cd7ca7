"""A scheduler extender that answers the cluster role's calls and binds, but decides nothing.

It passes as many nodes as the cluster role does, watches nothing, and has no TLS.
"""

import asyncio
import random
import sys
from pathlib import Path

import uvloop

from koordlet.cluster.metrics import ClusterMetrics
from koordlet.cluster.scheduler.choice import CANDIDATES
from koordlet.cluster.scheduler.protocol import BindArgs, ExtenderArgs
from koordlet.cluster.serving import LIMITS, json_route
from koordlet.control import http
from koordlet.kube.client import Json, KubeClient
from koordlet.kube.resources import POD


async def serve(client: KubeClient, port: int) -> None:
    async def pass_some(args: ExtenderArgs) -> Json:
        return {"NodeNames": random.sample(args.names, min(CANDIDATES, len(args.names)))}

    async def score_none(args: ExtenderArgs) -> list[Json]:
        return []

    async def bind(args: BindArgs) -> Json:
        body = {"metadata": {"name": args.pod_name}, "target": {"kind": "Node", "name": args.node}}
        namespace = args.pod_namespace
        await client.call("create", POD, args.pod_name, body, namespace=namespace, part="binding")
        return {"Error": ""}

    latency = ClusterMetrics().verbs
    routes = {
        **json_route("filter", ExtenderArgs, pass_some, latency),
        **json_route("prioritize", ExtenderArgs, score_none, latency),
        **json_route("bind", BindArgs, bind, latency),
    }
    async with http.serving(http.Address("port", "127.0.0.1", port), routes, LIMITS):
        print("serving", flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(serve(KubeClient(Path(sys.argv[1])), int(sys.argv[2])))
