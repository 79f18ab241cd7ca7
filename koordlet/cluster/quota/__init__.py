"""Elastic quotas.

A quota's *request* is what its pods ask for, running or not. Its *runtime* is its share of its
parent's runtime: what it requests up to its *min*, and what it *borrows* from what its siblings
leave, up to its *max*. A pod is admitted while its quota's *use* stays within the runtime.
"""
