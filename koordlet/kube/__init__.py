"""The API server, for the node and the cluster role alike.

There is one client, informer, event recorder, evictor and leader election.
"""
