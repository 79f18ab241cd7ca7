"""The commands that read a whole cluster through its API server, with the user's own rights."""
