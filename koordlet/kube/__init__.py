"""The API server: what is read from it, and what is written to it.

`watch` feeds `view`, which tells the engine. The writers (`reports`, `publisher` and `pod_writer`)
each compare what should be with what is, and send the difference. `cluster` runs them all.
"""
