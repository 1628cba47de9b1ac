"""Each group of commands has a module here. `main` imports only the one that is called."""
