import sys

from rivalry.cli import main

sys.exit(main())
