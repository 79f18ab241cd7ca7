"""Gang scheduling.

A *gang* is a set of pods that are of no use until its *minimum* run, and a *group* is a set of
gangs that start together. A group whose pods exist waits in line for a scheduling *attempt*.
During it, each pod is *held*: assumed on a node, but not bound. Once every gang has its minimum,
they are all bound. Otherwise they are all forgotten.
"""
