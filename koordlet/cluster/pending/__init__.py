"""What keeps a pod pending, and what would let it in, for `koordlet why`. Pure.

It runs the scheduler's own filters on a copy of the cluster. Start at diagnosis.py.
"""
