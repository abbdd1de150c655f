import sys

from vs_svsr.cli.main import main

sys.exit(main())
