"""What every loop shares."""
