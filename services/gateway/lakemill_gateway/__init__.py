"""The HTTP API and the web page: translations of the catalog's RPCs."""
