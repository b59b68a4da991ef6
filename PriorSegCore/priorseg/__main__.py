"""`python -m priorseg`."""

from priorseg.cli import main

raise SystemExit(main())
