"""The kernel's counters and scanners. These calls may block, so none is for the event loop."""
