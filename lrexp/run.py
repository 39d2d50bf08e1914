"""The main job: `python -m lrexp.run schedule=cosine`."""

import sys

from lrexp.app.cli import main

if __name__ == "__main__":
    sys.exit(main())
