"""The web server. `Connection` speaks HTTP, `Gate` has access and errors, `create_app` the routes."""
