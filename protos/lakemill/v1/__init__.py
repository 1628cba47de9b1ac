"""The messages and services of the API, generated from the `.proto` files beside them."""
