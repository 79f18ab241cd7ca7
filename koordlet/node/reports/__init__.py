"""What explain, doctor, top and the metrics say about the node."""
