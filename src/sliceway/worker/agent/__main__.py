import sys

from sliceway.worker.agent.main import main

sys.exit(main())
