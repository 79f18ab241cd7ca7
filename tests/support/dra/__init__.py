"""What the tests of the DRA drivers share."""
