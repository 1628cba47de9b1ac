"""How the runner starts session processes, lends them out, and borrows those of other runners."""
