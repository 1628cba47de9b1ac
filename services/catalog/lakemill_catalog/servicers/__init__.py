"""Each gRPC service of the catalog has one thin servicer here."""
