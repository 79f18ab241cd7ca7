"""Write plans to the kernel, journal each write, and undo them."""
