"""The web server: uvicorn behind a `Guard`, then the `Gate` for access and errors and FastAPI's routes."""
