"""Follow the containers of Docker and nerdctl, which CRI does not list."""
