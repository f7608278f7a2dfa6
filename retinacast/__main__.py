"""`python -m retinacast`."""

from retinacast.cli.main import main

main()
