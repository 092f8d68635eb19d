"""`python -m popstudy`."""

from popstudy.cli import main

main()
