"""`python -m jagrank.service` is the `jagrank` command."""

from .cli import main

main()
