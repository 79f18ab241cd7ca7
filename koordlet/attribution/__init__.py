"""Work out who slowed a workload. Pure: node/controllers/attribution/ takes the readings.

Time is cut into windows of about two seconds. In each, a workload's stall on a resource is divided
among its causes. For the CPU the kernel can say who they were. For the rest it is inferred.
"""
