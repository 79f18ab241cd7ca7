"""One policy a file. A pod and the node's state go in; settings with reasons come out."""
