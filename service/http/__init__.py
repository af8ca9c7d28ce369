"""The web server: `create_app` has the routes, `Gate` access and errors, and `serve` runs them."""
