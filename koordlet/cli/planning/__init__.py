"""`koordlet plan`: simulate pods on one node, or on many."""
