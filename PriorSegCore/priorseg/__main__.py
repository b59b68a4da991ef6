"""`python -m priorseg`."""

from priorseg.cli import run_program

run_program()
