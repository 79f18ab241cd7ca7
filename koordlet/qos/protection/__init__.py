"""Protect services from batch work, with no policy. Pure.

`scope` says who is batch work, who is a service, and which resources a policy has left to us.
`feedback` is the loop that the CPU, each disk and each link share. `memory_room` is memory's.
`cpu`, `memory`, `disks` and `network` turn the loops' limits into settings.
"""
