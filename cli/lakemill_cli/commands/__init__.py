"""One module for each group of commands. `main` imports only the one that is called."""
