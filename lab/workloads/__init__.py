"""Services and batch work to run on a lab node."""
