"""The waiting line, in which gangs and lone pods take their turns for room.

kube-scheduler gives room that comes free to whichever pod it tries next, so large work can starve.
A *waiter* is a gang group, or a lone pod that found no node. In each *round*, the waiters are
given *holds* in order. A hold keeps other pods from the room that its waiter needs:

- A waiter that fits now is *promised* its room, for the moment that it takes to bind.
- The first one that does not fit *gathers* room, on the nodes that are nearest to having it.
- One that pods are being evicted or moved for has its room *cleared*.

Start at line.py. Only controller.py does I/O.
"""
