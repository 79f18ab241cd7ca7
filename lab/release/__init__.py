"""What a release is made of, and the Pythons that it is tested on."""
