"""Put a gang under as few switches as possible. Pure.

`topology` is the cluster's tree of switches, and `spec` is what a gang asks for. `gathering` joins
the two, and chooses how many of its pods go on each node.
"""
