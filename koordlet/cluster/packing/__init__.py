"""GPU packing: put each pod where it strands the least GPU capacity. Pure.

Free GPU capacity is *stranded* if the pods that this cluster runs are unlikely to use it: it is an
odd slice of a card, its node lacks CPU or memory, or its cards are too few or too far apart.

`demand` and `room` reduce a pod and a node to a few numbers. `stranding` learns from the cluster's
pods how much of a room is stranded, and `draining` which nodes large pods need. `packer` ranks
nodes by both.
"""
