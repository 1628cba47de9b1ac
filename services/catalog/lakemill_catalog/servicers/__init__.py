"""One thin servicer for each gRPC service."""
