"""The ways to a runtime other than NRI. grpcio, 10 MiB, is imported only where one is in use.

To follow a call through the proxy, read relay.py, proxy.py, adjuster.py and poller.py.
"""
